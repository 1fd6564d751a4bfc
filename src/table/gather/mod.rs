//! From an order on the device to record batches on the host.
//!
//! The output is cut into chunks of a few batches. Each is gathered into a scratch buffer, comes
//! down in one copy, and becomes arrays in place. Chunks are independent, so several threads
//! overlap one's gather with another's download and a third's work on the host.

mod arrays;
mod batching;
mod chunk;
mod column;
mod consumer;
mod dictionary;
mod host;
mod strings;
mod views;

pub use self::batching::{CHUNK_BYTES, OutputOptions};
pub use self::consumer::{Chunk, Gather};
pub use self::host::{HostRows, is_overflow};
pub use self::views::{ViewBuffers, compact_views};
