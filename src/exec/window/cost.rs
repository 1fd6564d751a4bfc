//! The time that the stock nodes of a chain take, in nanoseconds, for the cost model to weigh.

use std::collections::HashSet;

use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::corrected::window_functions;
use super::plan::WindowPlan;
use crate::exec::cost::Workload;
use crate::exec::execution::ExecResult;
use crate::exec::source::{Group, TableRequest};
use crate::table::{InputSize, SortKey};

const CPU_PER_SORTED_ROW: f64 = 150.0;
const CPU_PER_MERGED_ROW: f64 = 30.0;
/// A function with a frame, and any in a streaming window, makes a scalar value for each row.
const CPU_PER_ROW_AND_FUNCTION: f64 = 100.0;
const CPU_PER_ROW_AND_FIRST_VALUE: f64 = 30.0;
/// A few batches do not keep all partitions busy.
const ROWS_PER_BUSY_THREAD: f64 = 20e3;
const MIN_BUSY_THREADS: f64 = 2.0;
/// A step launches about as many kernels as this many columns of a sort.
const COLUMNS_PER_STEP: usize = 3;

/// If this many rows have a tenth of repeats, there are a few thousand groups at most.
const SAMPLED_ROWS: usize = 1024;
const SAMPLED_BATCHES: usize = 16;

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
            let first_values = node.downcast_ref::<AggregateExec>().map_or(0, |aggregate| aggregate.aggr_expr().len());
            let time = CPU_PER_ROW_AND_FUNCTION * row_by_row.count() as f64
                + CPU_PER_ROW_AND_FIRST_VALUE * first_values as f64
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
        let busy_threads = MIN_BUSY_THREADS + rows / ROWS_PER_BUSY_THREAD;
        self.nodes.iter().map(|(per_row, partitions)| rows * per_row / partitions.min(busy_threads)).sum()
    }

    fn columns(&self) -> usize {
        self.columns
    }
}

/// Whether a sample of the rows so far shows so few groups that a hash aggregate keeps them all in its cache.
pub fn has_few_groups(request: &TableRequest, keys: &[SortKey], read: &[Group]) -> ExecResult<bool> {
    let batches: Vec<_> = read.iter().flat_map(|group| group.batches.iter()).collect();
    let batches: Vec<_> = batches.iter().step_by(batches.len().div_ceil(SAMPLED_BATCHES).max(1)).collect();
    let seed = RandomState::default();
    let mut sampled = 0;
    let mut distinct = HashSet::new();
    for batch in &batches {
        let columns = request.evaluate(batch)?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(keys.iter().map(|key| &columns[key.column]), &seed, &mut hashes)?;
        // Rows of one group often stand together, so the sample takes rows that are far apart.
        let sample = hashes.iter().step_by((hashes.len() * batches.len()).div_ceil(SAMPLED_ROWS).max(1));
        sampled += sample.len();
        distinct.extend(sample.copied());
    }
    Ok(distinct.len() < sampled - sampled / 10)
}
