//! Decompresses Snappy and zstd on the device, many frames at a time.
//!
//! The host reads a frame's headers as a [`Packed`]. The device does what takes work for each byte, and trusts none.
//! Whatever is unusual or corrupt is refused, and so is left to the codec's own library.
//!
//! Both codecs become lists of literals and matches, which a block expands with a thread for each byte.
//! Snappy's tags are found in parallel, and zstd's streams take a lane each.

mod batch;
mod packed;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod zstd;

pub use self::batch::Unpacking;
pub use self::packed::Packed;
