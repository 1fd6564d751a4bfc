//! Fetches sorted rows on several threads, ahead of the consumer and in order.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_expr::projection::Projector;
use futures::{Stream, StreamExt, stream};

use super::metrics::RunMetrics;
use super::workers::{Stop, blocking};
use crate::sort::SortedRows;

/// Yields the batches of one chunk at a time. The projections run here too, as parallel as they were.
pub fn download(
    sorted: SortedRows,
    projectors: Vec<Projector>,
    threads: usize,
    metrics: Arc<RunMetrics>,
) -> impl Stream<Item = Result<Vec<RecordBatch>, Stop>> + Send + Unpin + 'static {
    let chunks = 0..sorted.chunk_count();
    let shared = Arc::new((sorted, projectors, metrics));
    let fetch = move |index| {
        let shared = Arc::clone(&shared);
        blocking(move || {
            let (sorted, projectors, metrics) = shared.as_ref();
            let _timer = metrics.baseline.elapsed_compute().timer();
            let chunk = sorted.chunk(index)?;
            metrics.downloaded_bytes.add(chunk.downloaded_bytes);
            let project = |batch| projectors.iter().try_fold(batch, |batch, projector| projector.project_batch(&batch));
            Ok(chunk.batches.into_iter().map(project).collect::<Result<_>>()?)
        })
    };
    stream::iter(chunks).map(fetch).buffered(threads)
}
