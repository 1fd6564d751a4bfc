//! Has a stock sink name its partition folders as our writer does.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, exec_err};
use datafusion::object_store::path::Path;
use datafusion::object_store::{self};

use crate::exec::parquet::{NULL_FOLDER, PartitionColumns, can_name_folders};

/// Checks the partition values. A column that the sink would misname, such as one with a null, becomes its folders' text.
pub fn with_folder_names(mut batch: RecordBatch, partitions: &PartitionColumns, are_kept: bool) -> Result<RecordBatch> {
    for (partition, (name, index)) in partitions.columns.iter().enumerate() {
        let values = batch.column(*index);
        if !can_name_folders(values.data_type()) || are_all_plain(values)? {
            continue;
        }
        let texts = (0..values.len()).map(|row| partitions.text(partition, values, row).map(Some));
        let texts = texts.collect::<Result<StringArray>>()?;
        if are_kept && values.logical_null_count() > 0 {
            return exec_err!("DataFusion's sink cannot name a folder for a NULL in {name} while it keeps that column");
        }
        if !are_kept {
            let (schema, mut columns, _) = batch.into_parts();
            let mut fields = schema.fields().to_vec();
            fields[*index] = Arc::new(Field::new(name, DataType::Utf8, false));
            columns[*index] = Arc::new(texts);
            batch =
                RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())), columns)?;
        }
    }
    Ok(batch)
}

/// Whether no value needs a look of its own, which takes longer than the sink does.
fn are_all_plain(values: &ArrayRef) -> Result<bool> {
    Ok(match values.data_type() {
        _ if values.logical_null_count() > 0 => false,
        exact if exact.is_integer() || matches!(exact, DataType::Boolean | DataType::Date32) => true,
        rounded if rounded.is_floating() || *rounded == DataType::Date64 => false,
        _ => {
            let texts = cast(values, &DataType::Utf8View)?;
            texts.as_string_view().iter().flatten().all(|text| !text.contains('=') && text != NULL_FOLDER)
        }
    })
}

/// The sink leaves an `=` in a value as it is, and DuckDB and Polars then miss the column.
pub fn escape_second_equals(path: &Path, target: &Path) -> object_store::Result<Path> {
    let parts = path.parts().enumerate().map(|(depth, part)| match part.as_ref().split_once('=') {
        Some((name, value)) if depth >= target.parts_count() => format!("{name}={}", value.replace('=', "%3D")),
        _ => part.as_ref().to_owned(),
    });
    Ok(Path::parse(parts.collect::<Vec<_>>().join("/"))?)
}
