//! Stock's sums of integers, decimals, durations and intervals wrap round, and so do two of its averages:
//! <https://github.com/apache/datafusion/issues/17539>.
//!
//! These are exact. Only a frame whose own result does not fit its type is an error.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::hash::Hash;

use datafusion::arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray};
use datafusion::arrow::datatypes::*;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};

use super::frame_aggregate::FrameAggregate;

/// `None` if stock's is right.
pub fn accumulator(function: &AggregateUDF, args: &AccumulatorArgs) -> Option<Box<dyn Accumulator>> {
    use DataType::*;
    use TimeUnit::*;

    let average_factor = match (args.expr_fields.first()?.data_type(), args.return_type()) {
        _ if function.inner().is::<Sum>() => None,
        _ if !function.inner().is::<Avg>() => return None,
        // Stock averages narrower decimals in a wider type.
        (Decimal256(_, scale), Decimal256(_, wider)) => Some(10i128.pow(wider.abs_diff(*scale).into())),
        (Duration(_), _) => Some(1),
        _ => return None,
    };
    let create = match args.return_type() {
        Int64 => ExactSum::<Int64Type>::create,
        UInt64 => ExactSum::<UInt64Type>::create,
        Decimal32(..) => ExactSum::<Decimal32Type>::create,
        Decimal64(..) => ExactSum::<Decimal64Type>::create,
        Decimal128(..) => ExactSum::<Decimal128Type>::create,
        Decimal256(..) => ExactSum::<Decimal256Type>::create,
        Duration(Second) => ExactSum::<DurationSecondType>::create,
        Duration(Millisecond) => ExactSum::<DurationMillisecondType>::create,
        Duration(Microsecond) => ExactSum::<DurationMicrosecondType>::create,
        Duration(Nanosecond) => ExactSum::<DurationNanosecondType>::create,
        Interval(IntervalUnit::YearMonth) => ExactSum::<IntervalYearMonthType>::create,
        Interval(IntervalUnit::DayTime) => ExactSum::<IntervalDayTimeType>::create,
        Interval(IntervalUnit::MonthDayNano) => ExactSum::<IntervalMonthDayNanoType>::create,
        _ => return None,
    };
    Some(create(args, average_factor))
}

struct ExactSum<T: ArrowPrimitiveType> {
    /// One for each part of a value.
    totals: [Total; MAX_PARTS],
    count: usize,
    /// Under `DISTINCT`, how often each value is in the frame.
    occurrences: Option<HashMap<T::Native, usize>>,
    /// An average is the sum times this, over the count.
    average_factor: Option<i128>,
    result_type: DataType,
}

impl<T: ArrowPrimitiveType<Native: Parts>> ExactSum<T> {
    fn create(args: &AccumulatorArgs, average_factor: Option<i128>) -> Box<dyn Accumulator> {
        let occurrences = args.is_distinct.then(HashMap::new);
        Self {
            totals: Default::default(),
            count: 0,
            occurrences,
            average_factor,
            result_type: args.return_type().clone(),
        }
        .boxed()
    }

    /// `None` if it does not fit.
    fn value(&self) -> Option<T::Native> {
        let mut parts = [i256::ZERO; MAX_PARTS];
        for (part, total) in parts.iter_mut().zip(&self.totals).take(T::Native::COUNT) {
            *part = (total.wraps == 0).then_some(total.wrapped)?;
        }
        if let Some(factor) = self.average_factor {
            parts[0] = parts[0].checked_mul(i256::from_i128(factor))? / i256::from_i128(self.count as i128);
        }
        let has_room = match self.result_type {
            DataType::Decimal32(digits, _)
            | DataType::Decimal64(digits, _)
            | DataType::Decimal128(digits, _)
            | DataType::Decimal256(digits, _) => Decimal256Type::is_valid_decimal_precision(parts[0], digits),
            _ => true,
        };
        T::Native::join(parts).filter(|_| has_room)
    }
}

impl<T: ArrowPrimitiveType<Native: Parts>> FrameAggregate for ExactSum<T> {
    fn enter(&mut self, rows: &[ArrayRef]) -> Result<()> {
        for value in rows[0].as_primitive::<T>().iter().flatten() {
            let occurrences =
                self.occurrences.as_mut().map(|all| all.entry(value).and_modify(|n| *n += 1).or_insert(1));
            if occurrences.is_none_or(|occurrences| *occurrences == 1) {
                self.totals.iter_mut().zip(value.split()).for_each(|(total, part)| total.add(part));
                self.count += 1;
            }
        }
        Ok(())
    }

    fn leave(&mut self, rows: &[ArrayRef]) -> Result<()> {
        for value in rows[0].as_primitive::<T>().iter().flatten() {
            if let Some(all) = &mut self.occurrences
                && let Some(occurrences @ 2..) = all.remove(&value)
            {
                all.insert(value, occurrences - 1);
                continue;
            }
            self.totals.iter_mut().zip(value.split()).for_each(|(total, part)| total.add(part.wrapping_neg()));
            self.count -= 1;
        }
        Ok(())
    }

    fn result(&mut self) -> Result<ScalarValue> {
        match (self.count > 0).then(|| self.value()) {
            Some(None) => {
                let function = if self.average_factor.is_some() { "avg" } else { "sum" };
                let result_type = &self.result_type;
                exec_err!("the window function {function} overflows {result_type}. Cast its argument to a wider type")
            }
            value => ScalarValue::new_primitive::<T>(value.flatten(), &self.result_type),
        }
    }
}

impl<T: ArrowPrimitiveType> Debug for ExactSum<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ExactSum({})", self.result_type)
    }
}

/// `wrapped + wraps * 2^256`. Only sums of the widest decimals ever wrap.
#[derive(Default)]
struct Total {
    wrapped: i256,
    wraps: i64,
}

impl Total {
    fn add(&mut self, value: i256) {
        if self.wrapped.checked_add(value).is_none() {
            self.wraps += if value.is_negative() { -1 } else { 1 };
        }
        self.wrapped = self.wrapped.wrapping_add(value);
    }
}

const MAX_PARTS: usize = 3;

/// A value as integers that are summed separately. Only intervals have more than one.
trait Parts: Copy + Eq + Hash {
    const COUNT: usize = 1;

    fn split(self) -> impl IntoIterator<Item = i256>;
    /// `None` if a part is too large.
    fn join(parts: [i256; MAX_PARTS]) -> Option<Self>;
}

fn widen(part: impl Into<i128>) -> i256 {
    i256::from_i128(part.into())
}

fn narrow<T: TryFrom<i128>>(part: i256) -> Option<T> {
    part.to_i128()?.try_into().ok()
}

macro_rules! one_part {
    ($($integer:ty),*) => {$(
        impl Parts for $integer {
            fn split(self) -> impl IntoIterator<Item = i256> {
                [widen(self)]
            }

            fn join([only, ..]: [i256; MAX_PARTS]) -> Option<Self> {
                narrow(only)
            }
        }
    )*};
}

one_part!(i32, i64, u64, i128);

impl Parts for i256 {
    fn split(self) -> impl IntoIterator<Item = i256> {
        [self]
    }

    fn join([only, ..]: [i256; MAX_PARTS]) -> Option<Self> {
        Some(only)
    }
}

impl Parts for IntervalDayTime {
    const COUNT: usize = 2;

    fn split(self) -> impl IntoIterator<Item = i256> {
        [widen(self.days), widen(self.milliseconds)]
    }

    fn join([days, milliseconds, _]: [i256; MAX_PARTS]) -> Option<Self> {
        Some(Self::new(narrow(days)?, narrow(milliseconds)?))
    }
}

impl Parts for IntervalMonthDayNano {
    const COUNT: usize = 3;

    fn split(self) -> impl IntoIterator<Item = i256> {
        [widen(self.months), widen(self.days), widen(self.nanoseconds)]
    }

    fn join([months, days, nanoseconds]: [i256; MAX_PARTS]) -> Option<Self> {
        Some(Self::new(narrow(months)?, narrow(days)?, narrow(nanoseconds)?))
    }
}
