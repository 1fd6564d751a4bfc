//! What the host makes of a result's columns once they have come down.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, future};

use crate::exec::execution::caller_error;
use crate::exec::runtime::{Batches, first_rows};
use crate::table::BatchMap;

/// Work on each batch, such as a projection.
pub type Step = Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

#[derive(Clone)]
pub struct Output {
    /// The table's columns. Those that need not come down are placeholders.
    pub columns: SchemaRef,
    /// Runs on the downloading threads. It is for work that the stock nodes did in parallel, below a merge.
    pub in_parallel: Option<Step>,
    /// Runs only on the batches that the consumer asks for, since others might make it fail.
    pub on_demand: Option<Step>,
    /// The most rows of each output partition.
    pub fetch: Option<usize>,
}

impl Output {
    /// The columns as they are.
    pub fn plain(columns: SchemaRef) -> Self {
        Self { columns, in_parallel: None, on_demand: None, fetch: None }
    }

    /// [`Self::in_parallel`], for the table layer.
    pub fn batch_map(&self) -> Option<BatchMap> {
        let step = self.in_parallel.clone()?;
        Some(Arc::new(move |batch| step(batch).map_err(caller_error)))
    }

    /// Takes the last steps on batches that have been through [`Self::batch_map`].
    pub fn finish(&self, mut batches: Batches) -> Batches {
        if let Some(step) = self.on_demand.clone() {
            batches = batches.map(move |batch| step(batch?)).boxed();
        }
        let batches = batches.try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed();
        match self.fetch {
            Some(rows) => first_rows(batches, rows),
            None => batches,
        }
    }
}
