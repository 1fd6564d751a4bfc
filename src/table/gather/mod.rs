//! From an order on the device to record batches on the host.
//!
//! The output is cut into chunks of a few batches. Each is gathered into a scratch buffer, comes
//! down in one copy, and becomes arrays in place. Chunks are independent, so several threads
//! overlap one's gather with another's download and a third's work on the host.
//!
//! Nothing is packed on the way down, because it takes sixteen cores to widen values as fast as the link delivers them
//! whole. Nor does the host gather a column of numbers to spare the link: sixteen cores take 40 ms for 60 million random
//! values of 8 bytes, even with huge pages and prefetching, and the link 17 for both trips.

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
