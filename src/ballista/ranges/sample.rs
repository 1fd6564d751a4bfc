//! Draws keys from one partition.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch, UInt32Array, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::step::RangeSort;

/// The start of a key cuts as validly as all of it, so huge keys need not be sent to every task.
const MAX_KEY_BYTES: usize = 4096;

/// A key as `arrow-row` bytes, and the rows that it stands for.
pub static SAMPLES: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("key", DataType::LargeBinary, false),
        Field::new("rows", DataType::UInt64, false),
    ]))
});

/// Bytes that order as the `keys` do, and are the same in every process.
pub fn to_rows(sort: &RangeSort, keys: &[ArrayRef]) -> Result<Rows> {
    let fields = keys
        .iter()
        .zip(&sort.keys)
        .map(|(key, (_, options))| SortField::new_with_options(key.data_type().clone(), *options));
    Ok(RowConverter::new(fields.collect())?.convert_columns(keys)?)
}

/// The columns of `keys` are the keys.
///
/// Each row gets a pseudo-random number, its lot, and is sampled if that is below a threshold.
/// The threshold halves whenever the sample has twice the wanted rows.
pub async fn sample(sort: Arc<RangeSort>, mut keys: SendableRecordBatchStream) -> Result<RecordBatch> {
    let (mut drawn, mut halvings, mut rows) = (Vec::<(u64, Vec<u8>)>::new(), 0, 0);
    while let Some(batch) = keys.try_next().await? {
        let (mut picks, first_row) = (Vec::new(), rows);
        rows += batch.num_rows() as u64;
        for (row, lot) in (first_row..rows).map(lot_of).enumerate() {
            if lot.leading_zeros() >= halvings {
                picks.push((row as u32, lot));
            }
            if drawn.len() + picks.len() > 2 * sort.samples {
                halvings += 1;
                drawn.retain(|(lot, _)| lot.leading_zeros() >= halvings);
                picks.retain(|(_, lot)| lot.leading_zeros() >= halvings);
            }
        }
        let indices = UInt32Array::from_iter_values(picks.iter().map(|pick| pick.0));
        let picked = batch.columns().iter().map(|key| take(key, &indices, None)).collect::<Result<Vec<_>, _>>()?;
        let bytes = |key: &[u8]| key[..key.len().min(MAX_KEY_BYTES)].to_vec();
        drawn.extend(picks.iter().zip(&to_rows(&sort, &picked)?).map(|(pick, key)| (pick.1, bytes(key.data()))));
    }
    let keys = LargeBinaryArray::from_iter_values(drawn.iter().map(|(_, key)| key));
    let weights = UInt64Array::from_value(1 << halvings, drawn.len());
    Ok(RecordBatch::try_new(Arc::clone(&SAMPLES), vec![Arc::new(keys), Arc::new(weights)])?)
}

/// Every nth row would miss a pattern of that period, so the row's number is scrambled, as by SplitMix64.
pub fn lot_of(row: u64) -> u64 {
    let mix = |bits: u64, shift: u32, factor: u64| (bits ^ bits >> shift).wrapping_mul(factor);
    mix(mix(mix(row.wrapping_mul(0x9e37_79b9_7f4a_7c15), 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}
