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

/// Ends after so many rows.
pub fn first_rows(batches: Batches, rows: usize) -> Batches {
    let step = async |(mut batches, left): (Batches, usize)| {
        let batch = if left > 0 { batches.try_next().await? } else { None };
        let batch = batch.map(|batch| if batch.num_rows() > left { batch.slice(0, left) } else { batch });
        Ok(batch.map(|batch| (batch.num_rows(), batch)).map(|(rows, batch)| (batch, (batches, left - rows))))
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
