//! What a `RANGE` offset adds to a key. The CPU's frames and the device's both come from here.
//!
//! Keys count as *ticks*: the integers that they are stored as, widened so that no bound overflows.

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, ArrowNativeTypeOp};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::ScalarValue;

use super::calendar::{self, SECONDS_PER_DAY};

const NANOSECONDS_PER_SECOND: i128 = 1_000_000_000;
const NANOSECONDS_PER_DAY: i128 = SECONDS_PER_DAY * NANOSECONDS_PER_SECOND;

/// One end of a frame, such as `INTERVAL '1 day' PRECEDING`.
#[derive(Clone, Copy)]
pub struct RangeBound<'a> {
    pub offset: &'a ScalarValue,
    pub is_following: bool,
    pub is_end: bool,
    pub order: SortOptions,
}

impl RangeBound<'_> {
    /// Whether the offset is added to the key, and not taken from it.
    pub fn is_added(&self) -> bool {
        self.is_following != self.order.descending
    }

    /// Whether it limits the frame's keys from below.
    pub fn is_lower(&self) -> bool {
        self.is_end == self.order.descending
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyOffset {
    Ticks(i128),
    /// Months, and days in a time zone, differ in length.
    Calendar(CalendarOffset),
}

#[derive(Clone, Copy, Debug)]
pub struct CalendarOffset {
    months: i64,
    days: i64,
    nanoseconds: i128,
    zone: Option<Tz>,
    nanoseconds_per_tick: i128,
    is_lower: bool,
}

// Arrow's zones have no equality of their own.
impl PartialEq for CalendarOffset {
    fn eq(&self, other: &Self) -> bool {
        let parts = |it: &Self| {
            (
                it.months,
                it.days,
                it.nanoseconds,
                it.zone.map(|zone| zone.to_string()),
                it.nanoseconds_per_tick,
                it.is_lower,
            )
        };
        parts(self) == parts(other)
    }
}

impl KeyOffset {
    /// `None` unless the keys are integers, dates, timestamps, or decimals of up to 128 bits.
    pub fn new(key_type: &DataType, bound: RangeBound) -> Option<Self> {
        let sign = if bound.is_added() { 1 } else { -1 };
        let &ScalarValue::IntervalMonthDayNano(Some(interval)) = bound.offset else {
            let ticks = unscaled(bound.offset).filter(|_| bound.offset.data_type() == *key_type)?;
            return Some(Self::Ticks(ticks * i128::from(sign)));
        };
        let zone = match key_type {
            // A day lasts 24 hours wherever the clocks never change.
            DataType::Timestamp(_, Some(name)) if &**name == "UTC" || name.ends_with("+00:00") => None,
            DataType::Timestamp(_, Some(name)) => Some(name.parse().ok()?),
            _ => None,
        };
        let offset = CalendarOffset {
            months: i64::from(interval.months) * sign,
            days: i64::from(interval.days) * sign,
            nanoseconds: i128::from(interval.nanoseconds) * i128::from(sign),
            zone,
            nanoseconds_per_tick: nanoseconds_per_tick(key_type)?,
            is_lower: bound.is_lower(),
        };
        let is_constant = offset.months == 0 && (offset.days == 0 || zone.is_none());
        Some(if is_constant { Self::Ticks(offset.add_to(0)) } else { Self::Calendar(offset) })
    }

    pub fn add_to(&self, key: i128) -> i128 {
        match self {
            Self::Ticks(ticks) => key.saturating_add(*ticks),
            Self::Calendar(offset) => offset.add_to(key),
        }
    }

    /// The bound of a later row lies at most so many ticks behind that of `key`. `step` is 1 if keys ascend, or else -1.
    pub fn setback(&self, key: i128, step: i128) -> i128 {
        let Self::Calendar(offset) = self else { return 0 };
        let ticks = |hours: i128| hours * 3600 * NANOSECONDS_PER_SECOND / offset.nanoseconds_per_tick;
        let added_to = |key: i128| offset.add_to(key) - key;
        // A month's end sets a bound back for whole days. The clocks do so by up to two hours, perhaps between the samples.
        let sampled = [12, 24, 36, 48].map(|hours| (added_to(key + step * ticks(hours)) - added_to(key)).abs());
        sampled.into_iter().max().unwrap_or(0) + ticks(2)
    }
}

impl CalendarOffset {
    fn add_to(&self, key: i128) -> i128 {
        let time = key * self.nanoseconds_per_tick;
        let seconds = calendar::shift(time.div_euclid(NANOSECONDS_PER_SECOND), self.months, self.days, self.zone);
        let bound = seconds * NANOSECONDS_PER_SECOND + time.rem_euclid(NANOSECONDS_PER_SECOND) + self.nanoseconds;
        // A bound between two ticks moves into the frame.
        let rounding = if self.is_lower { self.nanoseconds_per_tick - 1 } else { 0 };
        (bound + rounding).div_euclid(self.nanoseconds_per_tick)
    }
}

/// A fixed interval that reaches at least as far ahead as the bound of any row. `None` if the type has none so long.
pub fn longest_reach(interval: IntervalMonthDayNano, is_following: bool) -> Option<IntervalMonthDayNano> {
    let ahead = |part: i128| if is_following { part.max(0) } else { (-part).max(0) };
    let days = 31 * ahead(interval.months.into()) + ahead(interval.days.into());
    // The clocks may be set back on the way.
    let days = days + i128::from(days > 0);
    let nanoseconds = days * NANOSECONDS_PER_DAY + ahead(interval.nanoseconds.into());
    Some(IntervalMonthDayNano::new(0, 0, nanoseconds.try_into().ok()?))
}

fn nanoseconds_per_tick(key_type: &DataType) -> Option<i128> {
    Some(match key_type {
        DataType::Date32 => NANOSECONDS_PER_DAY,
        DataType::Timestamp(TimeUnit::Second, _) => NANOSECONDS_PER_SECOND,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        _ => return None,
    })
}

/// An integer, or the digits of a decimal.
fn unscaled(number: &ScalarValue) -> Option<i128> {
    use ScalarValue::*;
    Some(match *number {
        Decimal128(digits, ..) => digits?,
        Decimal64(digits, ..) | Int64(digits) => digits?.into(),
        Decimal32(digits, ..) | Int32(digits) => digits?.into(),
        Int16(value) => value?.into(),
        Int8(value) => value?.into(),
        UInt64(value) => value?.into(),
        UInt32(value) => value?.into(),
        UInt16(value) => value?.into(),
        UInt8(value) => value?.into(),
        _ => return None,
    })
}

/// Reads a key by its row, whether or not it is null.
pub type Ticks = Box<dyn Fn(usize) -> i128 + Send + Sync>;

/// `keys` have a type that [`KeyOffset::new`] takes.
pub fn ticks_of(keys: &ArrayRef) -> Ticks {
    fn read<T: ArrowNativeTypeOp + Into<i128>>(keys: &ArrayRef) -> Ticks {
        let data = keys.to_data();
        let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        Box::new(move |row| values[row].into())
    }
    match (keys.data_type().primitive_width(), keys.data_type().is_unsigned_integer()) {
        (Some(1), false) => read::<i8>(keys),
        (Some(2), false) => read::<i16>(keys),
        (Some(4), false) => read::<i32>(keys),
        (Some(8), false) => read::<i64>(keys),
        (Some(1), true) => read::<u8>(keys),
        (Some(2), true) => read::<u16>(keys),
        (Some(4), true) => read::<u32>(keys),
        (Some(8), true) => read::<u64>(keys),
        _ => read::<i128>(keys),
    }
}
