//! Checks a sort's result against its input, with nothing from the sort under test.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;

use super::in_parallel;

/// Whether `output` has exactly the rows of `input`, ordered by its first columns as `keys` say.
pub fn is_sorted_permutation(input: &[RecordBatch], output: &[RecordBatch], keys: &[SortOptions]) -> Result<bool> {
    Ok(checksum(input)? == checksum(output)? && is_sorted(output, keys)?)
}

pub fn is_sorted(batches: &[RecordBatch], keys: &[SortOptions]) -> Result<bool> {
    let checked = in_parallel(batches.len(), |index| -> Result<_> {
        let rows = encode(&batches[index], keys)?;
        let ends = [rows.iter().next(), rows.iter().next_back()].map(|row| row.map(|row| row.data().to_vec()));
        Ok((rows.iter().is_sorted(), ends))
    });
    let checked = checked.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(checked.iter().all(|(sorted, _)| *sorted) && checked.iter().flat_map(|(_, ends)| ends).flatten().is_sorted())
}

/// The number of rows, and a sum of hashes of whole rows, which their order does not change.
pub fn checksum(batches: &[RecordBatch]) -> Result<(usize, u64)> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let sums = in_parallel(batches.len(), |index| -> Result<u64> {
        let rows = encode(&batches[index], &vec![SortOptions::default(); batches[index].num_columns()])?;
        Ok(rows.iter().map(|row| hasher.hash_one(row.data())).fold(0, u64::wrapping_add))
    });
    let sum = sums.into_iter().try_fold(0, |total: u64, sum| sum.map(|sum| total.wrapping_add(sum)))?;
    Ok((batches.iter().map(RecordBatch::num_rows).sum(), sum))
}

/// The first columns of `batch` as bytes that compare like them.
fn encode(batch: &RecordBatch, options: &[SortOptions]) -> Result<Rows> {
    let columns = &batch.columns()[..options.len()];
    let fields = columns.iter().zip(options);
    let fields = fields.map(|(column, options)| SortField::new_with_options(column.data_type().clone(), *options));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}
