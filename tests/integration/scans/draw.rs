//! Seeded random files: their types, encodings, codecs and page sizes.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterVersion};
use rand::prelude::*;

use crate::generate::{Generator, flat_types};
use crate::harness::whole_column;

/// Those that the device decodes.
pub fn device_types() -> Vec<DataType> {
    use DataType::*;
    let mut types = flat_types();
    types.retain(|data_type| !matches!(data_type, Null | Interval(_)));
    types.extend([Decimal64(7, 1), Decimal128(9, 0), Decimal128(15, 2), Decimal128(24, 4), Decimal256(50, 0)]);
    // Strings have the most encodings.
    types.extend([Utf8, Utf8, Utf8, Binary, Boolean]);
    types
}

pub fn host_types() -> Vec<DataType> {
    use DataType::*;
    let item = |data_type| Arc::new(Field::new("item", data_type, true));
    let nested = [List(item(Int32)), Struct([item(Utf8)].into()), Dictionary(Int32.into(), Utf8.into())];
    nested.into_iter().chain([Interval(IntervalUnit::DayTime)]).collect()
}

/// The first column, `c0`, numbers the rows. Columns without nulls may be required.
pub fn draw_batch(random: &mut StdRng, types: &[DataType], rows: usize) -> RecordBatch {
    let mut columns = vec![Arc::new(Int32Array::from_iter_values(0..rows as i32)) as ArrayRef];
    columns.extend(types.iter().map(|data_type| Generator::new(random).array(data_type, rows)));
    let named = columns.into_iter().enumerate().map(|(index, column)| {
        let is_optional = column.logical_null_count() > 0 || random.random();
        (format!("c{index}"), column, is_optional)
    });
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

pub fn draw_codec(random: &mut StdRng) -> Compression {
    use Compression::*;
    let zstd = |level| ZSTD(ZstdLevel::try_new(level).unwrap());
    *[UNCOMPRESSED, SNAPPY, SNAPPY, zstd(1), zstd(9), LZ4_RAW, LZ4, GZIP(Default::default())].choose(random).unwrap()
}

/// With only such encodings as the device decodes.
pub fn draw_properties(random: &mut StdRng, schema: &Schema, codec: Compression) -> WriterProperties {
    use Encoding::*;
    let mut pick = |values: &[usize]| *values.choose(random).unwrap();
    let mut properties = WriterProperties::builder()
        .set_compression(codec)
        .set_max_row_group_row_count(Some(pick(&[333, 1000, 1 << 20])))
        .set_data_page_row_count_limit(pick(&[61, 300, 20_000, 20_000]))
        .set_write_batch_size(pick(&[31, 1024]))
        .set_dictionary_page_size_limit(pick(&[100, 2000, 1 << 20]))
        .set_write_page_header_statistics(pick(&[0, 1]) == 1)
        .set_writer_version([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][pick(&[0, 1])]);
    for column in ArrowSchemaConverter::new().convert(schema).unwrap().columns() {
        let encodings: &[_] = match column.physical_type() {
            Type::BOOLEAN => &[PLAIN, RLE],
            Type::INT32 | Type::INT64 => &[PLAIN, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT],
            Type::BYTE_ARRAY => &[PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY],
            _ => &[PLAIN, BYTE_STREAM_SPLIT],
        };
        properties = properties
            .set_column_encoding(column.path().clone(), *encodings.choose(random).unwrap())
            .set_column_dictionary_enabled(column.path().clone(), random.random_bool(0.4));
    }
    properties.build()
}

/// The file's columns as the `parquet` crate reads them, with the types of `like`.
pub fn read_by_crate(path: &Path, like: &[ArrayRef]) -> Vec<ArrayRef> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap().build().unwrap();
    let batches: Vec<_> = reader.map(Result::unwrap).collect();
    like.iter()
        .enumerate()
        .map(|(index, like)| cast(&whole_column(&batches, index), like.data_type()).unwrap())
        .collect()
}
