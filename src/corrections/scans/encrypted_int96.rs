//! Only the `parquet` crate's Arrow reader decrypts pages. So it reads an encrypted INT96 chunk once more, as seconds, which cannot wrap.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, TimestampSecondArray};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The seconds that fit from their start to their end.
const WHOLE_SECONDS: RangeInclusive<i64> = i64::MIN / NANOS_PER_SECOND..=i64::MAX / NANOS_PER_SECOND - 1;

/// Whether nanoseconds can hold all values of this `leaf` in this row `group`.
pub async fn chunk_fits(
    footer: &Arc<ParquetMetaData>,
    group: usize,
    leaf: usize,
    reader: &mut dyn AsyncFileReader,
) -> Result<bool> {
    // Parquet itself has no seconds. So without Arrow's metadata, only INT96 gets that unit.
    let leaves = footer.file_metadata().schema_descr();
    let stored = parquet_to_arrow_schema(leaves, None)?;
    let in_seconds = Int96Coercer::new(leaves, &stored, &TimeUnit::Second).coerce().unwrap_or(stored);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(in_seconds));

    // The crate reads a map only with both its leaves.
    let columns = match leaves.column(leaf).max_rep_level() {
        0 => ProjectionMask::leaves(leaves, [leaf]),
        _ => ProjectionMask::roots(leaves, [leaves.get_column_root_idx(leaf)]),
    };
    let builder =
        ParquetPushDecoderBuilder::new_with_metadata(ArrowReaderMetadata::try_new(Arc::clone(footer), options)?);
    let mut decoder = builder.with_projection(columns).with_row_groups(vec![group]).build()?;
    loop {
        match decoder.try_decode()? {
            DecodeResult::NeedsData(ranges) => {
                let pieces = reader.get_byte_ranges(ranges.clone()).await?;
                decoder.push_ranges(ranges, pieces)?;
            }
            DecodeResult::Data(batch) if batch.columns().iter().all(|column| seconds_fit(&column.to_data())) => {}
            DecodeResult::Data(_) => return Ok(false),
            DecodeResult::Finished => return Ok(true),
        }
    }
}

fn seconds_fit(array: &ArrayData) -> bool {
    match array.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => {
            TimestampSecondArray::from(array.clone()).iter().flatten().all(|second| WHOLE_SECONDS.contains(&second))
        }
        _ => array.child_data().iter().all(seconds_fit),
    }
}
