//! Keeps float bounds from hiding a NaN.
//!
//! Parquet's bounds leave NaN out, but DataFusion orders it beyond the infinities, and prunes by the bounds as if it were
//! not there. It also sums up a file from only those row groups that have bounds. So a column with a NaN has none in the whole file.

use std::collections::BTreeSet;

use datafusion::common::Result;
use parquet::basic::{LogicalType, Type};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataWriter};
use parquet::file::statistics::{Statistics, ValueStatistics};

/// A file ends with the length of its metadata, and the magic bytes.
const TRAILER_BYTES: usize = 8;

/// The leaves of one file that must lose their bounds.
#[derive(Default)]
pub struct NanLeaves(BTreeSet<usize>);

impl NanLeaves {
    /// For each chunk of a field that has a NaN. It loses its column index, which cannot leave a page without bounds.
    pub fn record(&mut self, leaf: usize, chunk: &mut ColumnCloseResult) {
        let column = chunk.metadata.column_descr();
        if matches!(column.physical_type(), Type::FLOAT | Type::DOUBLE)
            || column.logical_type_ref() == Some(&LogicalType::Float16)
        {
            chunk.column_index = None;
            self.0.extend((!spans_all_numbers(chunk.metadata.statistics())).then_some(leaf));
        }
    }

    /// `tail` ends with the footer of `metadata`, which is replaced if need be.
    pub fn rewrite_footer(&self, metadata: ParquetMetaData, tail: &mut Vec<u8>) -> Result<()> {
        let Some(&[a, b, c, d, ..]) = tail.last_chunk::<TRAILER_BYTES>().filter(|_| !self.0.is_empty()) else {
            return Ok(());
        };
        tail.truncate(tail.len() - TRAILER_BYTES - u32::from_le_bytes([a, b, c, d]) as usize);

        // The page indexes stay where they have been written, and the chunks point at them.
        let mut builder = metadata.into_builder().set_column_index(None).set_offset_index(None);
        for mut group in builder.take_row_groups() {
            for &leaf in &self.0 {
                group.columns_mut()[leaf] = without_bounds(group.column(leaf).clone())?;
            }
            builder = builder.add_row_group(group);
        }
        Ok(ParquetMetaDataWriter::new(tail, &builder.build()).finish()?)
    }
}

/// Such bounds are what readers expect of a chunk with both infinities, and they hide no number.
fn spans_all_numbers(statistics: Option<&Statistics>) -> bool {
    match statistics {
        Some(Statistics::Float(bounds)) => {
            bounds.min_opt().zip(bounds.max_opt()) == Some((&f32::NEG_INFINITY, &f32::INFINITY))
        }
        Some(Statistics::Double(bounds)) => {
            bounds.min_opt().zip(bounds.max_opt()) == Some((&f64::NEG_INFINITY, &f64::INFINITY))
        }
        _ => false,
    }
}

fn without_bounds(chunk: ColumnChunkMetaData) -> Result<ColumnChunkMetaData> {
    fn only<T>(nulls: Option<u64>) -> ValueStatistics<T> {
        ValueStatistics::new(None, None, None, nulls, false)
    }
    let statistics = match chunk.statistics() {
        None => return Ok(chunk),
        Some(floats @ Statistics::Float(_)) => Statistics::Float(only(floats.null_count_opt())),
        Some(doubles @ Statistics::Double(_)) => Statistics::Double(only(doubles.null_count_opt())),
        Some(halves) => Statistics::FixedLenByteArray(only(halves.null_count_opt())),
    };
    Ok(chunk.into_builder().set_statistics(statistics).build()?)
}
