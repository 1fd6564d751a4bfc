//! Streams of batches.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

pub fn batches_of(batches: Vec<RecordBatch>) -> Batches {
    stream::iter(batches).map(Ok).boxed()
}

/// `batches`, which drop `guard` when they are dropped themselves.
pub fn holding(batches: Batches, guard: impl Send + 'static) -> Batches {
    batches
        .inspect(move |_| {
            let _held = &guard;
        })
        .boxed()
}

/// Ends after `rows` rows.
pub fn first_rows(batches: Batches, rows: usize) -> Batches {
    let step = async |(mut batches, left): (Batches, usize)| {
        if left == 0 {
            return Ok(None);
        }
        let Some(batch) = batches.try_next().await? else { return Ok(None) };
        let taken = left.min(batch.num_rows());
        let batch = if taken < batch.num_rows() { batch.slice(0, taken) } else { batch };
        Ok(Some((batch, (batches, left - taken))))
    };
    stream::try_unfold((batches, rows), step).boxed()
}

/// What a sink returns: one row, with the number of rows that it has written.
pub fn row_count(
    schema: SchemaRef,
    rows: impl Future<Output = Result<usize>> + Send + 'static,
) -> SendableRecordBatchStream {
    let of_batch = Arc::clone(&schema);
    let count =
        async move { Ok(RecordBatch::try_new(of_batch, vec![Arc::new(UInt64Array::from(vec![rows.await? as u64]))])?) };
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(count)))
}
