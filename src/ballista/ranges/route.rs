//! Tags each row of one partition with its range.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array, UInt64Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::sample::to_rows;
use super::splitters::Splitters;
use super::step::RangeSort;
use super::tags::{Witness, row_tags};

/// `schema` is that of `rows`, and then the tag.
pub fn route(
    sort: Arc<RangeSort>,
    splitters: Arc<Splitters>,
    rows: SendableRecordBatchStream,
    schema: SchemaRef,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let witness = Witness { splitters: splitters.fingerprint(), attempt: RandomState::new().hash_one(()) };
    let (tags, mut witness_tags, mut rows_before) = (row_tags(sort.ranges)?, Some(witness.tags(sort.ranges)?), 0);
    let tagged = move |batch: &RecordBatch, tags: Vec<u64>| {
        Ok(RecordBatch::try_new(Arc::clone(&schema), [batch.columns(), &[Arc::new(UInt64Array::from(tags))]].concat())?)
    };
    let batches = rows.map(move |batch| {
        let batch = batch?;
        let keys: Vec<_> = sort.keys.iter().map(|&(column, _)| Arc::clone(batch.column(column))).collect();
        let keys = to_rows(&sort, &keys)?;
        let of_rows =
            keys.iter().zip(rows_before..).map(|(key, row)| tags[splitters.range_of(key.data(), row)]).collect();
        rows_before += batch.num_rows() as u64;
        let witnesses = witness_tags
            .take_if(|_| batch.num_rows() > 0)
            .map(|tags| tagged(&take_record_batch(&batch, &UInt32Array::from_value(0, tags.len()))?, tags));
        Result::<_>::Ok(stream::iter(witnesses.into_iter().chain([tagged(&batch, of_rows)])))
    });
    Ok(batches.try_flatten().boxed())
}
