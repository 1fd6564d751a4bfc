//! Compresses bytes on the device, in the standard formats of Snappy and zstd.
//!
//! Both share the search for [`matches`]. The device then writes what takes work for each byte, and the host
//! the headers and tables around it.

mod matches;
mod snappy;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod zstd;

pub use self::matches::{BLOCK_BYTES, BLOCK_FOOTPRINT, Frame, MAX_BLOCKS};
pub use self::snappy::compress_snappy;
pub use self::zstd::compress_zstd;
