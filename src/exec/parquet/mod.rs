//! `GpuParquetSinkExec`.
//!
//! A source of sorted rows ([`from_device`] or [`from_batches`]) cuts them into files and row groups, and starts a task
//! for each column of each group ([`device_column`] or [`host_column`]). A task for each file ([`file`]) joins the finished
//! chunks in order. So many groups are encoded side by side, where the stock sink has one in work at a time.

mod backpressure;
mod device_column;
mod driver;
mod file;
mod file_ranges;
mod file_sizes;
mod footer;
mod format;
mod from_batches;
mod from_device;
mod host_column;
mod names;
mod node;
mod output;
mod row_group;
#[cfg(all(test, feature = "emulator"))]
mod tests;

#[cfg(feature = "ballista")]
pub use self::names::RangeFiles;
pub use self::names::can_name_folders;
pub use self::node::GpuParquetSinkExec;
