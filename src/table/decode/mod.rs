//! Makes a table from a Parquet file's own pages.
//!
//! 1. [`staging`] reads column chunks into pinned memory and uploads them, on any number of threads. On the way,
//!    [`header`] and [`chunk`] list their pages, and the host decompresses those that the device does not.
//! 2. Values that the host has, such as constants, become pages too ([`arrays`]).
//! 3. A [`wave`] decompresses and decodes many chunks at once, each straight into its rows of a column.
//! 4. [`columns`] makes the table.
//!
//! Nothing in a file is trusted. Whatever looks wrong ends in [`TableError::LeftToCpu`](super::TableError::LeftToCpu),
//! so that the `parquet` crate decides what the file means.
//!
//! A block of threads takes each page. One thread lists its runs or finds its strings, and the block writes their values.
//! Strings point into their decompressed page. The device refuses more than the `parquet` crate does, and never less.

mod arrays;
mod chunk;
mod columns;
mod format;
mod header;
mod page;
mod staging;
mod wave;

pub use self::chunk::StoredChunk;
pub use self::columns::{Decoding, Destination};
pub use self::format::{ValueFormat, device_width};
pub use self::staging::{StagedChunk, stage_arrays, stage_constant, stage_stored};
pub use self::wave::decode_wave;
