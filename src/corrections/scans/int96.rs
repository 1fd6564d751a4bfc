//! The `parquet` crate turns INT96 into nanoseconds by arithmetic that wraps. So Spark's `9999-12-31` is read as a day of 1816.
//!
//! The wrapped value tells nothing, so these pages are looked at before the crate gets them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::encrypted_int96;
use crate::table::contains_type;

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// Whether the scan may read INT96 as nanoseconds. DataFusion has no bounds for such a column, which clears most others.
pub fn may_wrap(config: &FileScanConfig, source: &ParquetSource) -> bool {
    let options = source.table_parquet_options();
    let is_coarser = options.global.coerce_int96.as_ref().is_some_and(|unit| !unit.eq_ignore_ascii_case("ns"));
    let lacks_bounds = |file: &PartitionedFile, index: usize| {
        let column = file.statistics.as_ref().and_then(|it| it.column_statistics.get(index));
        column.and_then(|it| it.min_value.get_value()).is_none_or(|least| least.is_null())
    };
    let is_read = |index: usize| {
        source.filter().is_some() || source.projection().is_none_or(|it| it.column_indices().contains(&index))
    };
    let is_suspect = |(index, data_type): (usize, &DataType)| {
        contains_type(data_type, &|it: &DataType| matches!(it, DataType::Timestamp(..)))
            && is_read(index)
            && config.file_groups.iter().flat_map(|group| group.iter()).any(|file| lacks_bounds(file, index))
    };
    !is_coarser && config.file_schema().fields().iter().map(|it| it.data_type()).enumerate().any(is_suspect)
}

/// The chunks of one file that are INT96, and are read as nanoseconds.
pub struct Int96Chunks {
    footer: Arc<ParquetMetaData>,
    /// The row group and the leaf of each one that is yet to be checked as a whole.
    chunks: Vec<(usize, usize)>,
}

impl Int96Chunks {
    /// `schema` is set if the program has given the file's types itself.
    pub fn of(footer: Arc<ParquetMetaData>, schema: Option<SchemaRef>) -> Result<Self> {
        let (file, mut leaves) = (footer.file_metadata(), Vec::new());
        let is_int96 = |leaf: usize| file.schema_descr().column(leaf).physical_type() == Type::INT96;
        if (0..file.schema_descr().num_columns()).any(is_int96) {
            // Arrow's own metadata may ask for another unit.
            let stored = || parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata()).map(Arc::new);
            let is_nanos = |it: &DataType| matches!(it, DataType::Timestamp(TimeUnit::Nanosecond, _));
            schema.map_or_else(stored, Ok)?.fields().filter_leaves(|leaf, field| {
                let is_stored = leaf < file.schema_descr().num_columns();
                if is_stored && is_int96(leaf) && contains_type(field.data_type(), &is_nanos) {
                    leaves.push(leaf);
                }
                false
            });
        }
        let chunks = (0..footer.num_row_groups()).flat_map(|group| leaves.iter().map(move |&leaf| (group, leaf)));
        Ok(Self { chunks: chunks.collect(), footer })
    }

    /// `bytes` are those of `range`, from `reader`. The crate reads whole chunks, or whole pages.
    pub async fn check(&mut self, range: &Range<u64>, bytes: &Bytes, reader: &mut dyn AsyncFileReader) -> Result<()> {
        let mut checked_whole = Vec::new();
        for &(group, leaf) in &self.chunks {
            let chunk = self.footer.row_group(group).column(leaf);
            let first = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64;
            let start = range.start.max(first);
            let end = (range.start + bytes.len() as u64).min(first.saturating_add(chunk.compressed_size() as u64));
            if start >= end {
                continue;
            }
            let fits = if chunk.crypto_metadata().is_some() {
                checked_whole.push((group, leaf));
                encrypted_int96::chunk_fits(&self.footer, group, leaf, reader).await?
            } else {
                pages_fit(chunk, bytes.slice((start - range.start) as usize..(end - range.start) as usize))?
            };
            if !fits {
                return Err(ParquetError::General(format!(
                    "the column {} has an INT96 timestamp outside the years 1677 to 2262, which nanoseconds cannot hold. \
                     Set datafusion.execution.parquet.coerce_int96 = 'us' before you open the table",
                    chunk.column_path()
                )));
            }
        }
        self.chunks.retain(|chunk| !checked_whole.contains(chunk));
        Ok(())
    }
}

fn pages_fit(chunk: &ColumnChunkMetaData, pages: Bytes) -> Result<bool> {
    let alone = chunk.clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(0);
    let alone = alone.set_total_compressed_size(pages.len() as i64).build()?;
    // The crate will meet a corrupt page too, and report it in its own way.
    let mut pages = SerializedPageReader::new(Arc::new(pages), &alone, 0, None)?.map_while(Result::ok);
    Ok(pages.all(|page| {
        let (values, _) = plain_values(&page, chunk).unwrap_or_default().as_chunks();
        values.iter().all(fits_nanoseconds)
    }))
}

/// `None` for a page that only points into the dictionary.
fn plain_values<'a>(page: &'a Page, chunk: &ColumnChunkMetaData) -> Option<&'a [u8]> {
    match page {
        Page::DictionaryPage { buf, .. } => Some(buf),
        Page::DataPageV2 { buf, encoding: Encoding::PLAIN, def_levels_byte_len, rep_levels_byte_len, .. } => {
            buf.get(*def_levels_byte_len as usize + *rep_levels_byte_len as usize..)
        }
        Page::DataPage {
            buf, encoding: Encoding::PLAIN, num_values, def_level_encoding, rep_level_encoding, ..
        } => {
            let column = chunk.column_descr();
            let values = skip_levels(buf, column.max_rep_level(), *rep_level_encoding, *num_values)?;
            skip_levels(values, column.max_def_level(), *def_level_encoding, *num_values)
        }
        _ => None,
    }
}

fn skip_levels(page: &[u8], max_level: i16, encoding: Encoding, count: u32) -> Option<&[u8]> {
    match encoding {
        _ if max_level == 0 => Some(page),
        Encoding::RLE => {
            let (length, rest) = page.split_first_chunk()?;
            rest.get(u32::from_le_bytes(*length) as usize..)
        }
        _ => page.get((count as usize * (max_level.ilog2() as usize + 1)).div_ceil(8)..),
    }
}

/// A value is the nanoseconds of its day, and then the Julian day.
fn fits_nanoseconds(value: &[u8; 12]) -> bool {
    let [nanos @ .., a, b, c, d] = *value;
    let days = i128::from(i32::from_le_bytes([a, b, c, d])) - JULIAN_DAY_OF_1970;
    i64::try_from(days * NANOS_PER_DAY + i128::from(i64::from_le_bytes(nanos))).is_ok()
}
