//! Fetches sorted rows on several threads, ahead of the consumer and in order.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_expr::projection::Projector;
use futures::{StreamExt, stream};

use super::Chunks;
use super::run::OnDevice;
use super::workers::on_device;
use crate::sort::SortedRows;

/// The projections run here too, as parallel as they were.
pub fn download(run: &OnDevice, sorted: SortedRows, projectors: Vec<Projector>) -> Chunks {
    let (chunks, tenant) = (0..sorted.chunk_count(), Arc::clone(&run.tenant));
    let shared = Arc::new((sorted, projectors, Arc::clone(&run.metrics)));
    let fetch = move |index| {
        let shared = Arc::clone(&shared);
        on_device(&tenant, move || {
            let (sorted, projectors, metrics) = shared.as_ref();
            let _timer = metrics.baseline.elapsed_compute().timer();
            let chunk = sorted.chunk(index)?;
            metrics.downloaded_bytes.add(chunk.downloaded_bytes);
            Ok(chunk.batches.into_iter().map(|batch| project(projectors, batch)).collect::<Result<_>>()?)
        })
    };
    stream::iter(chunks).map(fetch).buffered(run.threads).boxed()
}

pub fn project(projectors: &[Projector], batch: RecordBatch) -> Result<RecordBatch> {
    projectors.iter().try_fold(batch, |batch, projector| projector.project_batch(&batch))
}
