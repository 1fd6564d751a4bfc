//! Reads an operator's input, and keeps it charged to the memory pool.

mod buffered;
mod group;
mod memory_table;
mod partitions;
mod reader;

pub use self::buffered::BufferedInput;
pub use self::group::{Group, GroupBuilder};
pub use self::partitions::Input;
pub use self::reader::BatchFilter;
