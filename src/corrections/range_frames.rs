//! Exact `RANGE` frames inside DataFusion's window.
//!
//! Stock searches for a frame's ends only forwards, and takes any failure of its arithmetic for the partition's edge. But a
//! bound may lie beyond the key's type, and a month before a later time can be an earlier time. A negative interval
//! panics: <https://github.com/apache/datafusion/issues/24902>.
//!
//! A window expression cannot be written outside DataFusion, so this is an evaluator of a stock one:
//!
//! 1. The stock expression gets an [outer frame](RangeFrame::outer) that holds the true one. It only decides when enough
//!    rows have arrived.
//! 2. For each peer group, [`RangeEvaluator`] moves two cursors to the true frame's ends, and evaluates the function there.
//! 3. After each batch it tells DataFusion which rows no later frame can reach, and DataFusion drops them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{PartitionEvaluator, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::WindowExpr;

use super::range_functions::{FrameFunction, Rows};
use super::range_offsets::{KeyOffset, RangeBound, Ticks, longest_reach, ticks_of};
use crate::table::partition_point;

/// A frame with an offset from a key that counts in ticks.
#[derive(Clone, Debug)]
pub struct RangeFrame {
    /// `None` is unbounded.
    start: Option<KeyOffset>,
    end: Option<KeyOffset>,
    key_type: DataType,
    order: SortOptions,
    pub outer: Arc<WindowFrame>,
}

impl RangeFrame {
    /// `None` for any other frame.
    pub fn of(window: &dyn WindowExpr, input: &Schema) -> Option<Self> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};

        let frame = window.get_window_frame();
        let is_offset = |bound: &WindowFrameBound| *bound != CurrentRow && !bound.is_unbounded();
        let has_offset = is_offset(&frame.start_bound) || is_offset(&frame.end_bound);
        let key = window.order_by().first().filter(|_| frame.units == WindowFrameUnits::Range && has_offset)?;
        let key_type = match key.expr.data_type(input).ok()? {
            DataType::Dictionary(_, values) => *values,
            plain => plain,
        };
        let offset_of = |bound: &WindowFrameBound, is_end| match bound {
            CurrentRow => Some(Some(KeyOffset::Ticks(0))),
            _ if bound.is_unbounded() => Some(None),
            Preceding(offset) | Following(offset) => {
                let is_following = matches!(bound, Following(_));
                KeyOffset::new(&key_type, RangeBound { offset, is_following, is_end, order: key.options }).map(Some)
            }
        };
        let start = offset_of(&frame.start_bound, false)?;
        let end = offset_of(&frame.end_bound, true)?;

        let outer_end = match &frame.end_bound {
            Preceding(ScalarValue::IntervalMonthDayNano(Some(interval)))
            | Following(ScalarValue::IntervalMonthDayNano(Some(interval))) => {
                match longest_reach(*interval, matches!(frame.end_bound, Following(_))) {
                    Some(reach) if reach.nanoseconds == 0 => CurrentRow,
                    reach => Following(ScalarValue::IntervalMonthDayNano(reach)),
                }
            }
            Preceding(_) => CurrentRow,
            other => other.clone(),
        };
        let outer = Arc::new(WindowFrame::new_bounds(frame.units, Preceding(ScalarValue::UInt64(None)), outer_end));
        Some(Self { start, end, key_type, order: key.options, outer })
    }

    /// Keys times this are *positions*, which ascend in the window's order.
    fn direction(&self) -> i128 {
        if self.order.descending { -1 } else { 1 }
    }

    /// The frame of a null is its peers, and that of any other key never reaches the nulls by an offset.
    fn bound(&self, offset: KeyOffset, position: i128) -> i128 {
        if is_null(position) {
            return position;
        }
        offset.add_to(position * self.direction()).saturating_mul(self.direction()).clamp(1 - NULL, NULL - 1)
    }

    /// No later row's bound lies before this.
    fn settled_bound(&self, offset: KeyOffset, position: i128) -> i128 {
        let setback = if is_null(position) { 0 } else { offset.setback(position * self.direction(), self.direction()) };
        self.bound(offset, position) - setback
    }
}

/// The position of nulls that come last. Those that come first have its negative.
const NULL: i128 = i128::MAX - 1;

fn is_null(position: i128) -> bool {
    position.abs() == NULL
}

/// The keys of the rows that DataFusion holds of a partition.
struct Positions {
    keys: ArrayRef,
    ticks: Ticks,
    nulls: Option<NullBuffer>,
    direction: i128,
    of_null: i128,
}

impl Positions {
    fn new(keys: &ArrayRef, frame: &RangeFrame) -> Result<Self> {
        let plain = cast(keys, &frame.key_type)?;
        let of_null = if frame.order.nulls_first { -NULL } else { NULL };
        let nulls = plain.logical_nulls();
        Ok(Self { keys: Arc::clone(keys), ticks: ticks_of(&plain), nulls, direction: frame.direction(), of_null })
    }

    fn of(&self, row: usize) -> i128 {
        match self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => self.of_null,
            false => (self.ticks)(row) * self.direction,
        }
    }

    fn rows_before(&self, position: i128) -> usize {
        partition_point(0, self.keys.len(), |row| self.of(row) < position)
    }
}

/// The first row at or after a position. The position finds it again after rows have been dropped.
#[derive(Clone, Copy)]
struct Cursor {
    position: i128,
    row: usize,
}

impl Cursor {
    const START: Self = Self { position: i128::MIN, row: 0 };

    fn move_to(&mut self, position: i128, positions: &Positions) {
        while self.row < positions.keys.len() && positions.of(self.row) < position {
            self.row += 1;
        }
        while self.row > 0 && positions.of(self.row - 1) >= position {
            self.row -= 1;
        }
        self.position = position;
    }
}

pub struct RangeEvaluator {
    frame: RangeFrame,
    function: FrameFunction,
    positions: Option<Positions>,
    /// Past the current peer group.
    next_group: Cursor,
    /// The rows of that group which have no result yet.
    peers_left: usize,
    start: Cursor,
    end: Cursor,
}

impl RangeEvaluator {
    pub fn new(frame: RangeFrame, function: FrameFunction) -> Self {
        let start = Cursor::START;
        Self { frame, function, positions: None, next_group: start, peers_left: 0, start, end: start }
    }
}

impl PartitionEvaluator for RangeEvaluator {
    // DataFusion calls this for each row in turn. The key comes after the function's arguments.
    fn evaluate(&mut self, values: &[ArrayRef], _outer: &Range<usize>) -> Result<ScalarValue> {
        let Some(keys) = values.last() else { return internal_err!("a RANGE frame lacks its key") };
        let positions = match &self.positions {
            Some(known) if Arc::ptr_eq(&known.keys, keys) => known,
            _ => {
                let positions = self.positions.insert(Positions::new(keys, &self.frame)?);
                for cursor in [&mut self.next_group, &mut self.start, &mut self.end] {
                    cursor.row = positions.rows_before(cursor.position);
                }
                positions
            }
        };
        let last_frame = self.start.row..self.end.row;
        if self.peers_left == 0 {
            let row = self.next_group.row;
            let position = positions.of(row);
            self.next_group.move_to(position + 1, positions);
            self.peers_left = self.next_group.row - row;
            self.start
                .move_to(self.frame.start.map_or(i128::MIN, |offset| self.frame.bound(offset, position)), positions);
            self.end.move_to(self.frame.end.map_or(NULL, |offset| self.frame.bound(offset, position)) + 1, positions);
        }
        self.peers_left -= 1;
        let rows = Rows { values, position_of: &|row| positions.of(row) };
        self.function.evaluate(rows, last_frame, self.start.row..self.end.row, self.end.position)
    }

    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        // Without a result since the last call, the rows may have other numbers by now.
        let Some(positions) = self.positions.take() else { return Ok(()) };
        let position = self.next_group.position - 1;
        let settled = |offset: Option<KeyOffset>| offset.map_or(i128::MIN, |it| self.frame.settled_bound(it, position));
        let settled_end = settled(self.frame.end).saturating_add(1);
        match self.frame.start {
            None => self.function.settle(settled_end, positions.rows_before(settled_end), state),
            start => {
                state.window_frame_range.start = positions.rows_before(settled(start).min(settled_end));
                Ok(())
            }
        }
    }

    fn supports_bounded_execution(&self) -> bool {
        true
    }

    fn uses_window_frame(&self) -> bool {
        true
    }
}

impl fmt::Debug for RangeEvaluator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("RangeEvaluator").field(&self.frame).finish()
    }
}
