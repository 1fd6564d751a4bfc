//! Reads an operator's input, and keeps it charged to the memory pool.

mod buffered;
mod group;
mod local_scan;
mod memory_table;
mod partitions;
mod reader;

pub use self::buffered::{BufferedInput, Restartable};
pub use self::group::{Group, GroupBuilder};
pub use self::partitions::{Input, Source};
pub use self::reader::BatchFilter;
