//! The rows of an in-memory table at one moment, and their scan.
//!
//! DataFusion's own scan copies the list of all batches twice, with all their columns, and the planner then walks it
//! for statistics many times. With thousands of batches that takes a quarter of a GPU sort's time. This one walks it once.

mod rows;
mod source;

pub use self::rows::{Snapshot, pick_columns, read_partitions};
pub use self::source::SnapshotSource;
