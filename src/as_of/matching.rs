//! The condition of a join, with both sides' columns in the same types.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

use super::times::TimeType;

/// Where a left row looks for its match.
///
/// ```
/// use datafusion_gpu_sort::as_of::{AsOf, Strategy};
///
/// let how = AsOf::on("time").strategy(Strategy::Nearest);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// The latest right row that is not after it.
    Backward,
    /// The earliest that is not before it.
    Forward,
    /// The closer of those two, or the earlier if they are equally close.
    Nearest,
}

/// Each pair is of the left side and the right.
pub struct Matching {
    pub times: [Expr; 2],
    pub time_type: TimeType,
    pub keys: Vec<[Expr; 2]>,
    pub strategy: Strategy,
    pub allows_exact_matches: bool,
    /// The greatest [distance](TimeType::distance).
    pub tolerance: Option<ScalarValue>,
}

impl Matching {
    /// It looks backward, and allows exact matches.
    pub fn new(
        schemas: [&DFSchema; 2],
        times: [Expr; 2],
        keys: Vec<[Expr; 2]>,
        tolerance: Option<&ScalarValue>,
    ) -> Result<Self> {
        let times = Pair::new(times, schemas)?;
        let time_type = TimeType::common(&times.types).ok_or_else(|| times.mismatch("times"))?;
        let key = |keys| {
            let keys = Pair::new(keys, schemas)?;
            let common = common_key_type(&keys.types).ok_or_else(|| keys.mismatch("keys"))?;
            keys.map(|key, schema| match common.is_floating() {
                // That makes one value of the two zeros.
                true => Ok(key.cast_to(&DataType::Float64, schema)? + lit(0.0)),
                false => key.cast_to(&common, schema),
            })
        };
        Ok(Self {
            tolerance: tolerance.map(|tolerance| time_type.tolerance(tolerance)).transpose()?.flatten(),
            times: times.map(|time, schema| time_type.as_number(time, schema))?,
            time_type,
            keys: keys.into_iter().map(key).collect::<Result<_>>()?,
            strategy: Strategy::Backward,
            allows_exact_matches: true,
        })
    }
}

struct Pair<'a> {
    exprs: [Expr; 2],
    schemas: [&'a DFSchema; 2],
    /// Those of the values, for a dictionary.
    types: [DataType; 2],
}

impl<'a> Pair<'a> {
    fn new(exprs: [Expr; 2], schemas: [&'a DFSchema; 2]) -> Result<Self> {
        let types = [exprs[0].get_type(schemas[0])?, exprs[1].get_type(schemas[1])?].map(|it| match it {
            DataType::Dictionary(_, values) => *values,
            DataType::RunEndEncoded(_, values) => values.data_type().clone(),
            plain => plain,
        });
        Ok(Self { exprs, schemas, types })
    }

    fn mismatch(&self, role: &str) -> datafusion::common::DataFusionError {
        let [left, right] =
            [0, 1].map(|side| format!("'{}' ({})", self.exprs[side].qualified_name().1, self.types[side]));
        plan_datafusion_err!(
            "an as-of join cannot compare the left side's {left} with the right side's {right} as {role}"
        )
    }

    fn map(self, change: impl Fn(Expr, &DFSchema) -> Result<Expr>) -> Result<[Expr; 2]> {
        let [left, right] = self.exprs;
        Ok([change(left, self.schemas[0])?, change(right, self.schemas[1])?])
    }
}

/// SQL would also compare text with numbers, which here is a mistake.
fn common_key_type(types: &[DataType; 2]) -> Option<DataType> {
    let kinds: [fn(&DataType) -> bool; 3] = [DataType::is_numeric, DataType::is_string, DataType::is_binary];
    match types {
        [left, right] if left == right => Some(left.clone()),
        [DataType::Null, other] | [other, DataType::Null] => Some(other.clone()),
        [left, right] if kinds.iter().any(|is_of_kind| types.iter().all(is_of_kind)) => {
            comparison_coercion(left, right)
        }
        _ => TimeType::common(types).map(|times| times.widened),
    }
}
