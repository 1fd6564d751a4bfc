//! Refuses the Parquet writer options that the `parquet` crate would panic on, or that DataFusion would ignore.

use datafusion::common::config::{ParquetColumnOptions, ParquetOptions};
use datafusion::common::{Result, config_err};
use datafusion::datasource::file_format::write::get_writer_schema;
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::physical_plan::parquet::ParquetSink;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

pub fn check_writer_options(sink: &ParquetSink) -> Result<()> {
    let options = sink.parquet_options();
    let global = &options.global;
    check_sizes(global)?;
    if options.crypto.factory_id.is_none() && !options.crypto.factory_options.options.is_empty() {
        return config_err!(
            "format.crypto.factory_options need a format.crypto.factory_id, or the files are not encrypted"
        );
    }
    let of_all_columns = ParquetColumnOptions {
        encoding: global.encoding.clone(),
        compression: global.compression.clone(),
        statistics_enabled: global.statistics_enabled.clone(),
        bloom_filter_fpp: global.bloom_filter_fpp,
        ..Default::default()
    };
    check_column_options(&of_all_columns, "")?;
    for (column, of_column) in &options.column_specific_options {
        check_column_options(of_column, &format!("::{column}"))?;
    }

    // A schema that Parquet cannot hold is the sink's to refuse.
    let Ok(leaves) = ArrowSchemaConverter::new().convert(&get_writer_schema(sink.config())) else { return Ok(()) };
    let names: Vec<_> = leaves.columns().iter().map(|leaf| leaf.path().string()).collect();
    let is_named = |column: &String| leaves.columns().iter().any(|leaf| column.split('.').eq(leaf.path().parts()));
    if let Some(column) = options.column_specific_options.keys().filter(|column| !is_named(column)).min() {
        return config_err!(
            "a format option names the column {column}, but the file's columns are {}",
            names.join(", ")
        );
    }
    for (leaf, name) in leaves.columns().iter().zip(&names) {
        let own = options.column_specific_options.get(name).and_then(|of_column| of_column.encoding.as_ref());
        if let Some(encoding) = own.or(global.encoding.as_ref()).filter(|encoding| !can_encode(encoding, leaf)) {
            return config_err!(
                "format.encoding '{encoding}' does not suit the column {name}, which is {}",
                leaf.physical_type()
            );
        }
    }
    Ok(())
}

fn check_sizes(options: &ParquetOptions) -> Result<()> {
    let chunking = Some(&options.content_defined_chunking).filter(|chunking| chunking.enabled);
    let sizes = [
        ("max_row_group_size", Some(options.max_row_group_size)),
        ("write_batch_size", Some(options.write_batch_size)),
        ("data_page_row_count_limit", Some(options.data_page_row_count_limit)),
        ("column_index_truncate_length", options.column_index_truncate_length),
        ("statistics_truncate_length", options.statistics_truncate_length),
        ("maximum_parallel_row_group_writers", Some(options.maximum_parallel_row_group_writers)),
        ("maximum_buffered_record_batches_per_stream", Some(options.maximum_buffered_record_batches_per_stream)),
        ("content_defined_chunking.min_chunk_size", chunking.map(|chunking| chunking.min_chunk_size)),
    ];
    if let Some((name, _)) = sizes.iter().find(|(_, size)| *size == Some(0)) {
        return config_err!("format.{name} must be at least 1");
    }
    if chunking.is_some_and(|chunking| chunking.max_chunk_size <= chunking.min_chunk_size) {
        return config_err!("format.content_defined_chunking.max_chunk_size must be above its min_chunk_size");
    }
    Ok(())
}

/// `suffix` follows an option's name in the statement.
fn check_column_options(options: &ParquetColumnOptions, suffix: &str) -> Result<()> {
    let lowercase = |value: &Option<String>| value.as_deref().map(str::to_lowercase);
    let is_wrong = |value: &Option<String>, test: fn(&str) -> bool| lowercase(value).is_some_and(|value| test(&value));
    let (name, requirement) =
        if is_wrong(&options.statistics_enabled, |level| !["none", "chunk", "page"].contains(&level)) {
            ("statistics_enabled", "be none, chunk or page")
        } else if is_wrong(&options.encoding, |encoding| encoding.ends_with("_dictionary")) {
            ("encoding", "not be a dictionary's, which format.dictionary_enabled switches on")
        } else if is_wrong(&options.compression, |codec| codec.starts_with("lzo")) {
            ("compression", "not be lzo, which cannot be written")
        } else if is_wrong(&options.compression, |codec| {
            codec.contains('(') && !codec.trim_end_matches('\'').ends_with(')')
        }) {
            ("compression", "have its level in brackets, as in zstd(3)")
        } else if options.bloom_filter_fpp.is_some_and(|rate| !(rate > 0.0 && rate < 1.0)) {
            ("bloom_filter_fpp", "lie between 0 and 1")
        } else {
            return Ok(());
        };
    config_err!("format.{name}{suffix} must {requirement}")
}

/// A name that is no encoding's is DataFusion's to refuse.
fn can_encode(encoding: &str, leaf: &ColumnDescriptor) -> bool {
    use Type::*;
    match (encoding.to_lowercase().as_str(), leaf.physical_type()) {
        ("rle", stored) => stored == BOOLEAN,
        ("bit_packed", _) => false,
        ("delta_binary_packed", stored) => matches!(stored, INT32 | INT64),
        ("delta_length_byte_array", stored) => stored == BYTE_ARRAY,
        ("delta_byte_array", stored) => matches!(stored, BYTE_ARRAY | FIXED_LEN_BYTE_ARRAY),
        ("byte_stream_split", stored) => matches!(stored, INT32 | INT64 | FLOAT | DOUBLE | FIXED_LEN_BYTE_ARRAY),
        _ => true,
    }
}
