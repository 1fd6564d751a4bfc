//! The paths of the files.

use std::hash::{BuildHasher, RandomState};

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::object_store::path::Path;

use super::partition_values::PartitionColumns;
use crate::exec::publish::Target;

pub struct Names {
    base: Path,
    pub is_single_file: bool,
    pub partitions: PartitionColumns,
    /// Keeps this write's files apart from those that the folder has already.
    prefix: String,
    extension: String,
    files: usize,
}

impl Names {
    /// `range` is the number of one of many writes to the same folder, whose files then ascend by that.
    pub fn new(config: &FileSinkConfig, range: Option<usize>) -> Result<Self> {
        let range = range.map(|range| format!("{range:06}_")).unwrap_or_default();
        Ok(Self {
            base: config.table_paths[0].prefix().clone(),
            is_single_file: Target::is_single_file(config),
            partitions: PartitionColumns::of(config)?,
            prefix: format!("{range}{:016x}", RandomState::new().hash_one(())),
            extension: config.file_extension.clone(),
            files: 0,
        })
    }

    /// The folder of `row`, which has `values` in the partition columns.
    pub fn folder(&self, values: &[ArrayRef], row: usize) -> Result<Path> {
        self.partitions.folder(&self.base, values, row)
    }

    /// Names ascend in the order in which they are asked for.
    pub fn next_file(&mut self, folder: Path) -> Path {
        if self.is_single_file {
            return folder;
        }
        // A partition has one file.
        let number = if self.partitions.columns.is_empty() { self.files } else { 0 };
        self.files += 1;
        folder.join(format!("{}_{number:06}.{}", self.prefix, self.extension))
    }
}
