//! Tables on the device, in Arrow's terms. Nothing here knows a query engine.
//!
//! 1. A [`TableBuilder`] takes batches from any number of threads, and makes a [`DeviceTable`]. A [`Decoding`](decode::Decoding)
//!    makes one of Parquet pages. [`ResidentColumns`] keeps tables of one column between queries.
//! 2. A [`RowOrder`] is the table's rows in the order of some keys. A table can have many.
//! 3. A consumer takes both. [`Gather`] is the one that returns the rows as batches, a [`WindowProgram`](window::WindowProgram)
//!    adds columns to the table, an [`AggregateProgram`](aggregate::AggregateProgram) makes a table of its groups,
//!    and a [`ColumnEncoder`](parquet::ColumnEncoder) makes Parquet pages.
//!
//! Each step blocks. [`Upload`] and [`Download`] spread the first and the last over the caller's threads.

pub mod aggregate;
mod as_of;
mod build;
mod column;
mod compose;
pub mod decode;
mod device_table;
mod error;
mod gather;
mod key;
mod layout;
mod order;
pub mod parquet;
mod part;
pub mod quantile;
mod resident;
mod size;
mod take;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod totals;
mod transfer;
mod widen;
pub mod window;

pub use self::as_of::AsOfSearch;
pub use self::build::{Position, TableBuilder};
pub use self::column::{is_flat_or_dictionary, is_scalar, is_string};
pub use self::compose::Borrowed;
pub use self::device_table::DeviceTable;
pub use self::error::{TableError, TableResult};
pub use self::gather::{CHUNK_BYTES, Gather, OutputOptions};
pub use self::gather::{HostRows, ViewBuffers, compact_views, is_overflow};
pub use self::key::{SortKey, contains_type, is_sortable};
pub use self::layout::{Columns, with_placeholders};
pub use self::order::RowOrder;
pub use self::part::{Part, RowQueue, partition_point};
pub use self::resident::{ResidentColumns, Side, Uploader};
pub use self::size::{ArraySize, HOST_ROW_BYTES, InputSize, SizeEstimator};
pub use self::transfer::{BatchMap, Download, RoundTrip, Threads, UPLOAD_BYTES, Upload, in_parallel, max_threads};
pub use self::widen::can_widen;
