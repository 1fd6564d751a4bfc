//! Times as numbers of one of three types, and the distances between them.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, TimeUnit, i256};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, lit, when};

const DAY_NANOS: i128 = 86_400_000_000_000;
/// A tolerance is read with so many digits after the point, which no time has more of.
const TOLERANCE_SCALE: i8 = DECIMAL128_MAX_PRECISION as i8;

pub struct TimeType {
    /// What both sides are cast to.
    pub widened: DataType,
    /// `Int64`, `Float64` or `Decimal128`.
    pub number: DataType,
    /// What 1 stands for, unless the times are plain numbers.
    unit_nanos: Option<i128>,
}

impl TimeType {
    pub fn common(types: &[DataType; 2]) -> Option<Self> {
        use DataType::*;
        let unit = |data_type: &DataType| match *data_type {
            Timestamp(unit, _) | Duration(unit) | Time32(unit) | Time64(unit) => unit,
            Date64 => TimeUnit::Millisecond,
            _ => TimeUnit::Second,
        };
        let finer = unit(&types[0]).max(unit(&types[1]));
        let widened = match types {
            _ if types.iter().all(DataType::is_numeric) => return Some(Self::of_numbers(types)),
            [Date32, Date32] => Date32,
            [Timestamp(_, Some(zone)), Timestamp(_, Some(_))] => Timestamp(finer, Some(zone.clone())),
            [Date32 | Date64 | Timestamp(_, None), Date32 | Date64 | Timestamp(_, None)] => Timestamp(finer, None),
            [Duration(_), Duration(_)] => Duration(finer),
            [Time32(_) | Time64(_), Time32(_) | Time64(_)] => Time64(finer.max(TimeUnit::Microsecond)),
            _ => return None,
        };
        let unit_nanos = Some(if widened == Date32 { DAY_NANOS } else { nanos_in(unit(&widened)) });
        Some(Self { widened, number: Int64, unit_nanos })
    }

    fn of_numbers(types: &[DataType; 2]) -> Self {
        let number = match types {
            _ if types.iter().any(DataType::is_floating) => DataType::Float64,
            _ if types.iter().all(|it| it.is_integer() && *it != DataType::UInt64) => DataType::Int64,
            [left, right] => DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale_of(left).max(scale_of(right))),
        };
        Self { widened: number.clone(), number, unit_nanos: None }
    }

    /// A NaN becomes null, and `-0.0` becomes `0.0`.
    pub fn as_number(&self, time: Expr, schema: &DFSchema) -> Result<Expr> {
        let number = time.cast_to(&self.widened, schema)?.cast_to(&self.number, schema)?;
        match self.number {
            DataType::Float64 => {
                when(number.clone().between(lit(f64::NEG_INFINITY), lit(f64::INFINITY)), number + lit(0.0)).end()
            }
            _ => Ok(number),
        }
    }

    /// A number that grows with the distance. That of two integers needs 64 bits, so it wraps round, and counts from the lowest `Int64`.
    pub fn distance(&self, later: Expr, earlier: Expr) -> Result<Expr> {
        match self.number {
            DataType::Int64 => Ok(later - earlier + lit(i64::MIN)),
            // Two infinities have no difference.
            DataType::Float64 => when(later.clone().eq(earlier.clone()), lit(0.0)).otherwise(later - earlier),
            _ => Ok(later - earlier),
        }
    }

    /// The greatest distance that is within `given`. `None` if all are.
    pub fn tolerance(&self, given: &ScalarValue) -> Result<Option<ScalarValue>> {
        let steps = match (self.unit_nanos, nanos_of(given), given.cast_to(&DataType::Float64)) {
            (Some(unit), Some(nanos @ 0..), _) => nanos / unit,
            (None, _, Ok(ScalarValue::Float64(Some(size)))) if given.data_type().is_numeric() && size >= 0.0 => {
                match self.number {
                    DataType::Float64 => return Ok(Some((size + 0.0).into())),
                    _ if size >= 1e37 => return Ok(None),
                    _ => whole_steps(given, size, scale_of(&self.number))?,
                }
            }
            (unit, ..) => {
                let kind = if unit.is_some() { "duration" } else { "number" };
                return plan_err!(
                    "the tolerance for times of {} must be a {kind} of 0 or more, and is {given}",
                    self.widened
                );
            }
        };
        Ok(match self.number {
            DataType::Decimal128(digits, scale) => {
                (steps < 10i128.pow(digits.into())).then_some(ScalarValue::Decimal128(Some(steps), digits, scale))
            }
            _ => u64::try_from(steps).ok().map(|steps| i64::MIN.wrapping_add_unsigned(steps).into()),
        })
    }
}

fn scale_of(number: &DataType) -> i8 {
    use DataType::*;
    match *number {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => scale.max(0),
        _ => 0,
    }
}

/// How often the last digit of a decimal of that `scale` fits into a number. A float counts as it is written, so 0.3 has 30 hundredths.
fn whole_steps(number: &ScalarValue, as_float: f64, scale: i8) -> Result<i128> {
    let exact = if number.data_type().is_floating() { as_float.abs().to_string().into() } else { number.clone() };
    let digits = match exact.cast_to(&DataType::Decimal256(DECIMAL256_MAX_PRECISION, TOLERANCE_SCALE))? {
        ScalarValue::Decimal256(digits, ..) => digits.unwrap_or_default(),
        _ => i256::ZERO,
    };
    Ok((digits / i256::from(10).wrapping_pow((TOLERANCE_SCALE - scale) as u32)).to_i128().unwrap_or(i128::MAX))
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// A day counts as 24 hours.
fn nanos_of(duration: &ScalarValue) -> Option<i128> {
    use ScalarValue::*;
    let (days, rest, unit) = match *duration {
        DurationSecond(rest) => (0, rest?, TimeUnit::Second),
        DurationMillisecond(rest) => (0, rest?, TimeUnit::Millisecond),
        DurationMicrosecond(rest) => (0, rest?, TimeUnit::Microsecond),
        DurationNanosecond(rest) => (0, rest?, TimeUnit::Nanosecond),
        IntervalDayTime(Some(it)) => (it.days, it.milliseconds.into(), TimeUnit::Millisecond),
        IntervalMonthDayNano(Some(it)) if it.months == 0 => (it.days, it.nanoseconds, TimeUnit::Nanosecond),
        _ => return None,
    };
    Some(i128::from(days) * DAY_NANOS + i128::from(rest) * nanos_in(unit))
}
