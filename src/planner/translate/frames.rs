//! Frames.

use std::sync::Arc;

use datafusion::arrow::datatypes::i256;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::WindowExpr;

use super::calendar_bound::CalendarBound;
use super::columns::TableColumns;
use crate::corrections::{KeyOffset, RangeBound};
use crate::exec::{Translated, refuse};
use crate::table::window::{Bound, Frame, RangeOffset};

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
            (WindowFrameUnits::Range, _) => {
                range_offset(window, offset, is_following, is_end, columns).map(Bound::Range)
            }
            _ => refuse(format!("the device has no frame {frame}")),
        }
    };
    Ok(Frame { start: bound(&frame.start_bound, false)?, end: bound(&frame.end_bound, true)? })
}

fn range_offset(
    window: &dyn WindowExpr,
    offset: &ScalarValue,
    is_following: bool,
    is_end: bool,
    columns: &mut TableColumns,
) -> Translated<RangeOffset> {
    let [key] = window.order_by() else { return refuse("a RANGE offset needs exactly one key") };
    if columns.sort_keys([key])?.is_empty() {
        return refuse("the key of its RANGE is a constant");
    }
    let expr = columns.view.resolve(&key.expr)?;
    let key_type = columns.type_of(&expr)?;
    let bound = RangeBound { offset, is_following, is_end, order: key.options };
    let float = |offset: f64| RangeOffset::Float(if bound.is_added() { offset } else { -offset });

    let has_key_type = offset.data_type() == key_type;
    match (KeyOffset::new(&key_type, bound), offset) {
        (Some(KeyOffset::Ticks(ticks)), _) => Ok(RangeOffset::Integer(i256::from_i128(ticks))),
        (Some(in_calendar), _) => {
            let bounds = Arc::new(CalendarBound { key: expr, offset: in_calendar, is_lower: bound.is_lower() }) as _;
            columns.value(&bounds, false).map(RangeOffset::Computed)
        }
        (_, &ScalarValue::Decimal256(Some(digits), ..)) if has_key_type => {
            Ok(RangeOffset::Integer(if bound.is_added() { digits } else { digits.wrapping_neg() }))
        }
        (_, &ScalarValue::Float32(Some(offset))) if has_key_type && offset.is_finite() => Ok(float(offset.into())),
        (_, &ScalarValue::Float64(Some(offset))) if has_key_type && offset.is_finite() => Ok(float(offset)),
        _ => refuse(format!("the device has no RANGE of {offset} over {key_type}")),
    }
}
