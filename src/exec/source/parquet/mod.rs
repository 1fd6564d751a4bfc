//! The source that has the device decode a scan of Parquet files.
//!
//! 1. [`scan`] finds the scan below an operator. It stays unread, and so serves any fallback.
//! 2. [`file`] reads each footer, adapts the file's schema, and [prunes](pruning) as DataFusion's reader would.
//! 3. The [`survey`] of all files says which columns the device decodes, and the [`choice`] whether that pays.
//! 4. [`load`] runs the [`jobs`] that read chunks, beside the waves that decode them.
//!
//! A scan that does not fit the device is decoded in [`parts`], which come down as batches.
//! Whatever goes wrong with a file is left to DataFusion's reader, which gives its own result or error.

mod choice;
mod file;
mod host_columns;
mod input;
mod jobs;
mod limit;
mod load;
mod parts;
mod pruning;
mod scan;
mod survey;

pub use self::input::ParquetInput;
