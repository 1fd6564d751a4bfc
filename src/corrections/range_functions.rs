//! Functions over frames whose ends mostly move forwards, but may step back.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{Accumulator, PartitionEvaluator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::table::partition_point;

/// The rows that DataFusion holds of a partition.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// The function's arguments, and then the key.
    pub values: &'a [ArrayRef],
    pub position_of: &'a dyn Fn(usize) -> i128,
}

impl Rows<'_> {
    fn arguments(&self, rows: Range<usize>) -> Vec<ArrayRef> {
        self.values[..self.values.len() - 1].iter().map(|values| values.slice(rows.start, rows.len())).collect()
    }
}

pub enum FrameFunction {
    /// Such as `first_value`, which reads any frame that it is given.
    Navigation(Box<dyn PartitionEvaluator>),
    Sliding(Sliding),
    Growing(Growing),
}

impl FrameFunction {
    pub fn aggregate(function: &Arc<AggregateFunctionExpr>, is_growing: bool) -> Result<Self> {
        let of_no_rows = function.default_value(function.field().data_type())?;
        Ok(if is_growing {
            Self::Growing(Growing { accumulator: function.create_accumulator()?, results: VecDeque::new(), of_no_rows })
        } else {
            let accumulator = function.create_sliding_accumulator()?;
            Self::Sliding(Sliding { function: Arc::clone(function), accumulator, of_no_rows })
        })
    }

    /// The rows of `frame` lie before `end_position`. A frame whose start is past its end is empty.
    pub fn evaluate(
        &mut self,
        rows: Rows,
        last_frame: Range<usize>,
        frame: Range<usize>,
        end_position: i128,
    ) -> Result<ScalarValue> {
        match self {
            Self::Navigation(function) => function.evaluate(rows.values, &(frame.start..frame.end.max(frame.start))),
            Self::Sliding(function) => function.evaluate(rows, last_frame, frame),
            Self::Growing(function) => function.evaluate(rows, frame.end, end_position),
        }
    }

    /// For frames that start with the partition. All later ones hold the first `rows`, which are those before `position`.
    /// It sets the start of the state's frame to the first row that is still needed.
    pub fn settle(&mut self, position: i128, rows: usize, state: &mut WindowAggState) -> Result<()> {
        if let Self::Navigation(function) = self {
            let outer_end = state.window_frame_range.end;
            state.window_frame_range = 0..rows;
            function.memoize(state)?;
            state.window_frame_range.end = outer_end;
            return Ok(());
        }
        if let Self::Growing(Growing { results, .. }) = self {
            results.drain(..results.partition_point(|(group, _)| *group < position).saturating_sub(1));
        }
        state.window_frame_range.start = rows;
        Ok(())
    }
}

/// An aggregate that holds the rows of the last frame.
pub struct Sliding {
    function: Arc<AggregateFunctionExpr>,
    accumulator: Box<dyn Accumulator>,
    of_no_rows: ScalarValue,
}

impl Sliding {
    fn evaluate(&mut self, rows: Rows, mut held: Range<usize>, frame: Range<usize>) -> Result<ScalarValue> {
        if frame.is_empty() {
            return Ok(self.of_no_rows.clone());
        }
        // Rows can only enter at the end and leave at the start.
        if !held.contains(&frame.start) || frame.end < held.end {
            self.accumulator = self.function.create_sliding_accumulator()?;
            held = frame.start..frame.start;
        }
        if held.end < frame.end {
            self.accumulator.update_batch(&rows.arguments(held.end..frame.end))?;
        }
        if held.start < frame.start {
            self.accumulator.retract_batch(&rows.arguments(held.start..frame.start))?;
        }
        self.accumulator.evaluate()
    }
}

/// An aggregate from the partition's first row. No row can leave it, so it remembers its result after each recent peer group.
pub struct Growing {
    accumulator: Box<dyn Accumulator>,
    /// By the group's position. An overflow is an error only if some frame ends there.
    results: VecDeque<(i128, Result<ScalarValue, Arc<DataFusionError>>)>,
    of_no_rows: ScalarValue,
}

impl Growing {
    fn evaluate(&mut self, rows: Rows, end: usize, end_position: i128) -> Result<ScalarValue> {
        let last_added = self.results.back().map(|(group, _)| *group);
        let mut first = partition_point(0, end, |row| Some((rows.position_of)(row)) <= last_added);
        while first < end {
            let group = (rows.position_of)(first);
            let next = (first..end).find(|&row| (rows.position_of)(row) > group).unwrap_or(end);
            self.accumulator.update_batch(&rows.arguments(first..next))?;
            self.results.push_back((group, self.accumulator.evaluate().map_err(Arc::new)));
            first = next;
        }
        match self.results.partition_point(|(group, _)| *group < end_position).checked_sub(1) {
            Some(last_group) => self.results[last_group].1.clone().map_err(DataFusionError::Shared),
            None => Ok(self.of_no_rows.clone()),
        }
    }
}
