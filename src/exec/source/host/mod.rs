//! The source that reads any plan as batches, keeps them charged to the memory pool, and uploads them.

mod backlog;
mod buffered;
mod cutoff;
mod group;
mod input;
mod local_scan;
mod memory_table;
mod partitions;
mod queue;
mod reader;
mod reduction;
mod selection;

pub use self::backlog::Backlog;
pub use self::group::Group;
pub use self::input::HostInput;
pub use self::memory_table::is_tiny;
pub use self::queue::ChargedRows;
