//! The paths of the files.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::object_store::path::{Path, PathPart};

/// What Hive, Spark, Arrow and DuckDB call the folder of a null.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// Whether the stock sink takes a partition column of this type. Its error is the one that users know.
pub fn can_name_folders(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => **values == Utf8,
        Utf8 | LargeUtf8 | Utf8View | Boolean | Date32 | Date64 => true,
        other => other.is_integer() || other.is_floating(),
    }
}

/// One of many writes to the same folder, each of a range of keys. It writes one file to each folder, whose name
/// is the same if it runs again.
#[derive(Clone, Copy)]
pub struct RangeFiles {
    pub write_id: u64,
    pub range: usize,
}

pub struct Names {
    base: Path,
    pub is_single_file: bool,
    /// Their names, and their indices in the sink's input.
    pub partition_columns: Vec<(String, usize)>,
    /// Keeps this write's files apart from those that the folder has already.
    write_id: u64,
    extension: String,
    pub range: Option<usize>,
    /// By folder.
    files: HashMap<Path, usize>,
}

impl Names {
    pub fn new(config: &FileSinkConfig, of_range: Option<RangeFiles>) -> Result<Self> {
        let columns = config.table_partition_cols.iter();
        let columns = columns.map(|(name, _)| Ok((name.clone(), config.output_schema().index_of(name)?)));
        let (partition_columns, url): (Vec<_>, _) = (columns.collect::<Result<_>>()?, &config.table_paths[0]);
        Ok(Self {
            base: url.prefix().clone(),
            is_single_file: partition_columns.is_empty() && config.file_output_mode.single_file_output(url),
            partition_columns,
            write_id: of_range.map_or_else(|| RandomState::new().hash_one(()), |files| files.write_id),
            range: of_range.map(|files| files.range),
            extension: config.file_extension.clone(),
            files: HashMap::new(),
        })
    }

    /// The folder of `row`, which has a value in each of the partition `columns`.
    pub fn folder(&self, columns: &[ArrayRef], row: usize) -> Result<Path> {
        self.partition_columns.iter().zip(columns).try_fold(self.base.clone(), |folder, ((name, _), column)| {
            let value = ScalarValue::try_from_array(column, row)?;
            let text = if value.is_null() { NULL_FOLDER.into() } else { escape(&value.to_string()) };
            let part = format!("{}={text}", PathPart::from(name.as_str()).as_ref());
            Ok(folder.join(PathPart::parse(&part).map_err(|error| DataFusionError::External(error.into()))?))
        })
    }

    /// Names ascend in the order in which they are asked for.
    pub fn next_file(&mut self, folder: Path) -> Path {
        if self.is_single_file {
            return folder;
        }
        let number = *self.files.entry(folder.clone()).and_modify(|last| *last += 1).or_default();
        let range = self.range.map(|range| format!("_{range:06}")).unwrap_or_default();
        folder.join(format!("{:016x}{range}_{number:06}.{}", self.write_id, self.extension))
    }
}

/// Percent-encodes as the stock sink does, and also what would read as a second `=` or as the folder of a null.
fn escape(value: &str) -> String {
    // A part that is only dots would be encoded as a whole, and this one will have a prefix.
    let escaped = PathPart::from(format!("_{value}")).as_ref()[1..].replace('=', "%3D");
    if escaped == NULL_FOLDER { escaped.replacen('_', "%5F", 1) } else { escaped }
}
