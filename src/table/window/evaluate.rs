//! Runs a program, step by step.

use std::sync::Arc;

use arrow::array::new_null_array;

use super::navigation::find_sources;
use super::program::{Bound, Frame, Function, Step, Window, WindowProgram};
use super::slots::Slots;
use super::{distinct, ranks};
use crate::device::Stream;
use crate::table::device_table::DeviceTable;
use crate::table::error::TableResult;
use crate::table::order::RowOrder;
use crate::table::take::Sources;

impl WindowProgram {
    /// The rows to return, of a table that has the results beside the columns of `table`.
    pub fn run(&self, stream: &Stream, table: &Arc<DeviceTable>) -> TableResult<RowOrder> {
        let mut ordered = Slots::new(stream, RowOrder::unsorted(stream, table)?);
        for (index, step) in self.steps.iter().enumerate() {
            match step {
                Step::Sort(keys) => {
                    let table = Arc::clone(ordered.order.table());
                    // The sort may use the memory of the last order.
                    drop(ordered);
                    ordered = Slots::new(stream, RowOrder::new(stream, &table, keys, None, &[])?);
                }
                Step::Window(window) => {
                    // No later step can read the last one's result, so only the ranks that pass a filter matter.
                    let filters = self
                        .filters
                        .iter()
                        .filter(|filter| filter.column == window.result && index + 1 == self.steps.len());
                    let highest = filters.filter_map(|filter| u32::try_from(*filter.ranks.end()).ok()).min();
                    let extended = Arc::new(evaluate(&mut ordered, window, highest)?);
                    stream.keep_alive(&extended);
                    ordered.grouped.order.set_table(extended);
                    // That frees the function's scratch memory, and notices a cancellation.
                    stream.synchronize()?;
                }
            }
        }
        let order = if self.returns_sorted {
            ordered.grouped.order
        } else {
            RowOrder::unsorted(stream, ordered.order.table())?
        };
        ranks::filter(stream, order, &self.filters)
    }
}

/// The table with the window's column.
fn evaluate(ordered: &mut Slots, window: &Window, highest_rank: Option<u32>) -> TableResult<DeviceTable> {
    let stream = ordered.stream;
    let null = || new_null_array(&window.result_type, 1);
    let take = |ordered: &Slots, rows, value, default| {
        Sources { table: ordered.table(), rows }.take(stream, value, default, ordered.table(), window.result)
    };
    let column = match &window.function {
        Function::Shift { value, counted, steps, default } => {
            let rows = find_sources(ordered, window, *counted, *steps, None)?;
            return take(ordered, rows, *value, Arc::clone(default));
        }
        Function::Nth { value, counted, n, frame } => {
            let rows = find_sources(ordered, window, *counted, *n, Some(*frame))?;
            return take(ordered, rows, *value, null());
        }
        Function::Least { value, frame } => {
            let rows = ordered.total(window, *frame, None, |totals| totals.least_in_frames(value))?;
            return take(ordered, rows, value.column, null());
        }
        Function::Ranking { ranking, buckets } => ranks::rank(ordered, window, *ranking, *buckets, highest_rank),
        Function::Count { counted, frame } => {
            ordered.total(window, *frame, *counted, |totals| totals.count_in_frames())
        }
        Function::Sum { value, frame } | Function::Average { value, frame } => {
            let is_average = matches!(window.function, Function::Average { .. });
            ordered.total(window, *frame, Some(*value), |totals| totals.sum(*value, &window.result_type, is_average))
        }
        Function::Quantile { value, quantile, frame: Frame { start: Bound::Unbounded, end: Bound::Unbounded } } => {
            quantile.of_partitions(stream, ordered.order.table(), &window.partition_by, value)
        }
        Function::Quantile { value, quantile, frame } => {
            let frames = ordered.frames(window, *frame)?;
            // SAFETY: the frames are of this order.
            unsafe { quantile.of_frames(ordered, frames, value) }
        }
        Function::CountDistinct { value, frame } => distinct::total(ordered, window, value, *frame, false),
        Function::SumDistinct { value, frame } => distinct::total(ordered, window, value, *frame, true),
    };
    Ok(ordered.table().with_flat_column(window.result, column?))
}
