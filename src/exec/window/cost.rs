//! The time that the stock nodes of a chain take, in nanoseconds, for the cost model to weigh.

use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::corrected::window_functions;
use super::plan::WindowPlan;
use crate::exec::cost::{Workload, busy_threads};
use crate::table::InputSize;

const CPU_PER_SORTED_ROW: f64 = 150.0;
const CPU_PER_MERGED_ROW: f64 = 30.0;
/// A function with a frame, and any in a streaming window, makes a scalar value for each row.
const CPU_PER_ROW_AND_FUNCTION: f64 = 100.0;
/// A step launches about as many kernels as this many columns of a sort.
const COLUMNS_PER_STEP: usize = 3;

pub struct WindowWorkload {
    /// For each stock node, its time for a row, and the partitions that share its rows.
    nodes: Vec<(f64, f64)>,
    columns: usize,
}

impl WindowWorkload {
    pub fn of(plan: &WindowPlan) -> Self {
        let nodes = plan.stock.as_slice().iter().map(|node| {
            let functions = window_functions(node.as_ref()).unwrap_or_default().iter();
            // The others work on whole partitions at once.
            let row_by_row = functions.filter(|function| {
                function.uses_bounded_memory() || !function.get_window_frame().start_bound.is_unbounded()
            });
            let time = CPU_PER_ROW_AND_FUNCTION * row_by_row.count() as f64
                + if node.is::<SortExec>() { CPU_PER_SORTED_ROW } else { 0.0 }
                + if node.is::<SortPreservingMergeExec>() { CPU_PER_MERGED_ROW } else { 0.0 };
            (time, if plan.mixes_partitions { node.output_partitioning().partition_count() as f64 } else { 1.0 })
        });
        let columns = plan.request.keys.len() + COLUMNS_PER_STEP * plan.program.steps.len();
        Self { nodes: nodes.collect(), columns }
    }
}

impl Workload for WindowWorkload {
    fn cpu_time(&self, size: InputSize) -> f64 {
        let rows = size.rows as f64;
        self.nodes.iter().map(|(per_row, partitions)| rows * per_row / partitions.min(busy_threads(size.rows))).sum()
    }

    fn columns(&self) -> usize {
        self.columns
    }
}
