//! Frames.

use std::sync::Arc;

use datafusion::arrow::array::types::IntervalMonthDayNano;
use datafusion::arrow::datatypes::{DataType, TimeUnit, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use datafusion::physical_plan::WindowExpr;

use super::columns::TableColumns;
use super::refusal::{Translated, refuse};
use crate::table::window::{Bound, Frame, RangeOffset};

const NANOSECONDS_PER_DAY: i128 = 86_400_000_000_000;

pub fn frame_of(window: &dyn WindowExpr, columns: &mut TableColumns) -> Translated<Frame> {
    use WindowFrameBound::{CurrentRow, Following, Preceding};

    let frame = window.get_window_frame();
    let mut bound = |bound: &WindowFrameBound, is_end: bool| {
        let (offset, is_following) = match bound {
            CurrentRow if frame.units == WindowFrameUnits::Rows => return Ok(Bound::Rows(0)),
            CurrentRow => return Ok(Bound::Groups(0)),
            Preceding(offset) => (offset, false),
            Following(offset) => (offset, true),
        };
        let steps = |steps: u64| i64::try_from(steps).unwrap_or(i64::MAX) * if is_following { 1 } else { -1 };
        match (frame.units, offset) {
            (_, unbounded) if unbounded.is_null() && is_following == is_end => Ok(Bound::Unbounded),
            (WindowFrameUnits::Rows, ScalarValue::UInt64(Some(rows))) => Ok(Bound::Rows(steps(*rows))),
            (WindowFrameUnits::Groups, ScalarValue::UInt64(Some(groups))) => Ok(Bound::Groups(steps(*groups))),
            (WindowFrameUnits::Range, _) => range_offset(window, offset, is_following, columns).map(Bound::Range),
            _ => refuse(format!("the device has no frame {frame}")),
        }
    };
    Ok(Frame { start: bound(&frame.start_bound, false)?, end: bound(&frame.end_bound, true)? })
}

fn range_offset(
    window: &dyn WindowExpr,
    offset: &ScalarValue,
    is_following: bool,
    columns: &mut TableColumns,
) -> Translated<RangeOffset> {
    let [key] = window.order_by() else { return refuse("a RANGE offset needs exactly one key") };
    if columns.sort_keys([key])?.is_empty() {
        return refuse("the key of its RANGE is a constant");
    }
    let (expr, is_added) = (columns.resolve(&key.expr)?, is_following != key.options.descending);
    let key_type = columns.type_of(&expr)?;
    let integer = |offset: i256| RangeOffset::Integer(if is_added { offset } else { offset.wrapping_neg() });
    let float = |offset: f64| RangeOffset::Float(if is_added { offset } else { -offset });

    let has_key_type = offset.data_type() == key_type;
    match *offset {
        ScalarValue::IntervalMonthDayNano(Some(interval)) if key_type.is_temporal() => {
            if let Some(ticks) = in_ticks(interval, &key_type) {
                return Ok(integer(i256::from_i128(ticks)));
            }
            // Months, and days in a time zone, differ in length. Arrow knows the calendar.
            let operator = if is_added { Operator::Plus } else { Operator::Minus };
            let bound = Arc::new(BinaryExpr::new(expr, operator, lit(offset.clone()))) as _;
            columns.value(&bound, false).map(RangeOffset::Computed)
        }
        ScalarValue::Float32(Some(offset)) if has_key_type && offset.is_finite() => Ok(float(offset.into())),
        ScalarValue::Float64(Some(offset)) if has_key_type && offset.is_finite() => Ok(float(offset)),
        _ => match unscaled(offset).filter(|_| has_key_type) {
            Some(offset) => Ok(integer(offset)),
            None => refuse(format!("the device has no RANGE of {offset} over {key_type}")),
        },
    }
}

/// An integer, or the digits of a decimal.
fn unscaled(number: &ScalarValue) -> Option<i256> {
    use ScalarValue::*;
    let narrow: i128 = match *number {
        Decimal256(digits, ..) => return digits,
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
    };
    Some(i256::from_i128(narrow))
}

/// The interval in the units that `key_type` is stored in, if it is always the same whole number of them.
fn in_ticks(interval: IntervalMonthDayNano, key_type: &DataType) -> Option<i128> {
    let tick = match key_type {
        DataType::Date32 => NANOSECONDS_PER_DAY,
        DataType::Timestamp(_, Some(zone)) if interval.days != 0 && !matches!(&**zone, "UTC" | "+00:00") => {
            return None;
        }
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        _ => return None,
    };
    let nanoseconds = i128::from(interval.days) * NANOSECONDS_PER_DAY + i128::from(interval.nanoseconds);
    (interval.months == 0 && nanoseconds % tick == 0).then_some(nanoseconds / tick)
}
