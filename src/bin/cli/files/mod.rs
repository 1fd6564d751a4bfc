//! Reads files and folders as DuckDB, Polars and PyArrow do. The Python module uses this folder too.
//!
//! 1. [`locations`] lists the data files under some paths, at any depth.
//! 2. [`partitions`] turns their folders into typed columns, and [`widening`] finds one schema for all files.
//! 3. A [`FileSet`] does both again whenever the files have changed, and a [`FileTable`] scans it with DataFusion's readers.
//! 4. [`catalog`] puts those tables behind `FROM 'path'` and `CREATE EXTERNAL TABLE`.

#![allow(dead_code, unused_imports, reason = "each program uses a part")]

mod catalog;
mod csv_help;
mod endings;
mod file_set;
mod locations;
mod partitions;
mod table;
mod widening;

pub use self::catalog::{execute_over_files, session_over_files};
pub use self::csv_help::describe_csv_files;
pub use self::file_set::{FileSet, Reading};
pub use self::locations::Location;
pub use self::table::FileTable;
