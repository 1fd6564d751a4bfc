//! Reads the partitions of an in-memory table where they lie.
//!
//! The stock scan first clones every column of every batch, and then makes a schema for each batch
//! from fields that all threads share. That adds up to a tenth to a sort of few columns.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execution_plan::CardinalityEffect::{Equal, LowerEqual};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream;

use crate::exec::source::snapshot::{SnapshotSource, pick_columns};
use crate::options::GpuSortOptions;

/// The CPU finishes this many rows in less than the fixed cost of a trip through the GPU.
const FEW_ROWS: usize = 1000;

fn table_of(plan: &Arc<dyn ExecutionPlan>) -> Option<&MemorySourceConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// `None` unless `plan` is the scan of an in-memory table.
pub fn batches_in_memory(plan: &Arc<dyn ExecutionPlan>, partition: usize) -> Option<&[RecordBatch]> {
    match SnapshotSource::of(plan.as_ref()) {
        Some(source) => source.batches(partition),
        None => table_of(plan)?.partitions().get(partition).map(Vec::as_slice),
    }
}

/// Whether it is known, without reading `plan`, that its rows are too few to be weighed.
pub fn is_tiny(plan: &Arc<dyn ExecutionPlan>, options: &GpuSortOptions) -> bool {
    options.min_rows.is_none() && has_at_most(plan, FEW_ROWS)
}

/// Whether the rows of `plan` come from an in-memory table of at most `most` rows, through nodes that add none.
fn has_at_most(plan: &Arc<dyn ExecutionPlan>, most: usize) -> bool {
    if let [child] = plan.children()[..] {
        return matches!(plan.cardinality_effect(), Equal | LowerEqual) && has_at_most(child, most);
    }
    let left = (0..plan.output_partitioning().partition_count()).try_fold(most, |left, partition| {
        batches_in_memory(plan, partition)?.iter().try_fold(left, |left, batch| left.checked_sub(batch.num_rows()))
    });
    left.is_some()
}

/// The batches that executing `plan` would yield. `None` unless it is a stock scan with no more to do than to pick columns.
pub fn scan(plan: &Arc<dyn ExecutionPlan>, partition: usize, batch_rows: usize) -> Option<SendableRecordBatchStream> {
    let is_cut = |batch: &RecordBatch| batch.num_rows() > batch_rows;
    if table_of(plan)?.fetch().is_some() || batches_in_memory(plan, partition)?.iter().any(is_cut) {
        return None;
    }
    // A copy, so that this partition's batches count their references by themselves.
    let schema = Arc::new(Schema::clone(&plan.schema()));
    let own_schema = Arc::clone(&schema);
    let plan = Arc::clone(plan);
    let batches = (0..).map_while(move |index| {
        let table = table_of(&plan)?;
        let batch = table.partitions()[partition].get(index)?;
        Some(
            table
                .projection()
                .as_ref()
                .map_or_else(|| Ok(batch.clone()), |kept| pick_columns(batch, kept, &own_schema)),
        )
    });
    Some(Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(batches))))
}
