//! Streams of batches without a schema.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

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
