//! The text that stands for a partition's value in its folder's name.
//!
//! DataFusion must find the folder with and without a filter, and DuckDB, PyArrow and Polars must read the same value.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::normalize_float_zero_scalar;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err, plan_err};
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::object_store::path::{Path, PathPart};

/// What Hive, Spark, Arrow and DuckDB call the folder of a null.
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// Whether the stock sink takes a partition column of this type. Its error is the one that users know.
pub fn can_name_folders(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => **values == Utf8,
        Utf8 | LargeUtf8 | Utf8View | Boolean | Date32 | Date64 => true,
        other => other.is_integer() || other.is_floating(),
    }
}

#[derive(Clone)]
pub struct PartitionColumns {
    /// Their names, and their indices in the sink's input.
    pub columns: Vec<(String, usize)>,
    is_insert: bool,
}

impl PartitionColumns {
    pub fn of(config: &FileSinkConfig) -> Result<Self> {
        let columns = config.table_partition_cols.iter().map(|(name, _)| {
            // DataFusion decodes a folder's value, but not its name.
            if name.contains('=') || PathPart::from(format!("{name}=")).as_ref() != format!("{name}=") {
                return plan_err!("DataFusion would not find the folders of the partition column {name:?}. Rename it");
            }
            Ok((name.clone(), config.output_schema().index_of(name)?))
        });
        // Only a table declares the types of its partition columns.
        let is_insert = config.table_partition_cols.iter().any(|(_, declared)| !declared.is_null());
        Ok(Self { columns: columns.collect::<Result<_>>()?, is_insert })
    }

    /// The folder of `row`, which has `values` in the partition columns.
    pub fn folder(&self, target: &Path, values: &[ArrayRef], row: usize) -> Result<Path> {
        values.iter().enumerate().try_fold(target.clone(), |folder, (partition, values)| {
            let (name, _) = &self.columns[partition];
            let escaped = PathPart::from(format!("{name}={}", self.text(partition, values, row)?));
            let escaped = format!("{name}={}", escaped.as_ref()[name.len() + 1..].replace('=', "%3D"));
            Ok(folder.join(PathPart::parse(&escaped).map_err(|error| DataFusionError::External(error.into()))?))
        })
    }

    /// One value of one of the columns, before it is escaped.
    pub fn text(&self, partition: usize, values: &ArrayRef, row: usize) -> Result<String> {
        let (name, _) = &self.columns[partition];
        let value = normalize_float_zero_scalar(ScalarValue::try_from_array(values, row)?);
        let text = value.to_string();
        let problem = match value {
            _ if value.is_null() && self.is_insert => {
                "DataFusion could no longer read the table, or would read it as text"
            }
            _ if value.is_null() => return Ok(NULL_FOLDER.into()),
            _ if text == NULL_FOLDER => "readers take that folder for NULL",
            ScalarValue::Date64(Some(milliseconds)) if milliseconds % 86_400_000 != 0 => {
                "its time of day would be lost"
            }
            _ if text.contains('=') && is_looked_up_by_name(&text) => {
                "DataFusion's filters do not find an escaped '=', and DuckDB and Polars do not read a plain one"
            }
            _ => return Ok(text),
        };
        let shown = if value.is_null() { text } else { format!("'{text}'") };
        exec_err!("the value {shown} of the partition column {name} cannot name a folder: {problem}")
    }
}

/// For `WHERE p = 'text'`, DataFusion lists only the folder that its own sink would name, unless the text has one of these.
fn is_looked_up_by_name(text: &str) -> bool {
    !text.contains(|character: char| !character.is_ascii_graphic() || "%/?#".contains(character))
}
