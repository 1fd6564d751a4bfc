//! `percentile_disc` and `mode`, as PostgreSQL defines them. Both pick one of a group's values, of any type that has an order.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, DynComparator, ListArray, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;

use super::collected::{Collected, Finish, first_argument, is_descending};
use crate::table::quantile::rank_of_discrete;

/// Adds both functions, unless the session has others of their names.
pub fn register_functions(builder: &mut SessionStateBuilder) {
    let registered = builder.aggregate_functions().get_or_insert_default();
    // Of two with one name, the later wins.
    registered.splice(0..0, OrderedSet::all());
}

/// The second argument of a percentile, if that is a constant from 0 to 1.
pub fn fraction_in(arguments: &[Arc<dyn PhysicalExpr>]) -> Option<f64> {
    match *arguments.get(1)?.downcast_ref::<Literal>()?.value() {
        ScalarValue::Float64(fraction) => fraction.filter(|fraction| (0.0..=1.0).contains(fraction)),
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct OrderedSet {
    /// If not, it is `percentile_disc`.
    pub is_mode: bool,
    signature: Signature,
}

impl OrderedSet {
    pub fn all() -> [Arc<AggregateUDF>; 2] {
        [false, true]
            .map(|is_mode| Arc::new(Self { is_mode, signature: Signature::user_defined(Volatility::Immutable) }.into()))
    }

    fn finish(&self, args: &AccumulatorArgs) -> Result<Finish> {
        let options = SortOptions::new(is_descending(args), false);
        if self.is_mode {
            return Ok(Arc::new(move |lists| {
                pick(&lists, &normalize_float_zero(lists.values()), options, most_frequent)
            }));
        }
        let fraction = fraction_in(args.exprs);
        let fraction =
            fraction.ok_or_else(|| plan_datafusion_err!("percentile_disc needs a constant fraction from 0 to 1"))?;
        let at_fraction = move |rows: &mut [usize], compare: &DynComparator| {
            *rows.select_nth_unstable_by(rank_of_discrete(fraction, rows.len()), |&a, &b| compare(a, b)).1
        };
        Ok(Arc::new(move |lists| pick(&lists, lists.values(), options, at_fraction)))
    }
}

/// `choose` gets the rows of `values` that a list has and that are not null, if there are any.
fn pick(
    lists: &ListArray,
    values: &ArrayRef,
    options: SortOptions,
    choose: impl Fn(&mut [usize], &DynComparator) -> usize,
) -> Result<ArrayRef> {
    let (compare, nulls) = (make_comparator(values, values, options)?, values.logical_nulls());
    let mut rows = Vec::new();
    let picks = lists.offsets().windows(2).map(|ends| {
        rows.clear();
        rows.extend(
            (ends[0] as usize..ends[1] as usize).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))),
        );
        (!rows.is_empty()).then(|| choose(&mut rows, &compare) as u32)
    });
    Ok(take(values, &picks.collect::<UInt32Array>(), None)?)
}

/// Of values that are equally frequent, the first in order.
fn most_frequent(rows: &mut [usize], compare: &DynComparator) -> usize {
    rows.sort_unstable_by(|&a, &b| compare(a, b));
    rows.chunk_by(|&a, &b| compare(a, b).is_eq()).rev().max_by_key(|run| run.len()).map_or(rows[0], |run| run[0])
}

impl AggregateUDFImpl for OrderedSet {
    fn name(&self) -> &str {
        if self.is_mode { "mode" } else { "percentile_disc" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let plain = |value: &DataType| match value {
            DataType::Dictionary(_, values) => values.as_ref().clone(),
            DataType::RunEndEncoded(_, values) => values.data_type().clone(),
            other => other.clone(),
        };
        match (types, self.is_mode) {
            ([value], true) => Ok(vec![plain(value)]),
            ([value, fraction], false) if fraction.is_numeric() => Ok(vec![plain(value), DataType::Float64]),
            (_, true) => plan_err!("write mode(x), or mode() WITHIN GROUP (ORDER BY x)"),
            (_, false) => plan_err!("write percentile_disc(x, 0.5), or percentile_disc(0.5) WITHIN GROUP (ORDER BY x)"),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.coerce_types(types)?.remove(0))
    }

    fn supports_within_group_clause(&self) -> bool {
        true
    }

    // It needs to know the direction, and no sorted input.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _is_ordered: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let item = Field::new_list_field(args.return_type().clone(), true);
        Ok(vec![Field::new_list(format_state_name(args.name, self.name()), item, true).into()])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let finish = self.finish(&args)?;
        Ok(Collected::new(ArrayAgg::default().accumulator(first_argument(args))?, finish))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let finish = self.finish(&args)?;
        Ok(Collected::new(ArrayAgg::default().create_groups_accumulator(first_argument(args))?, finish))
    }
}
