//! Reads the headers and the tables' descriptions of a zstd frame (RFC 8878), and leaves its streams to the device.

mod bits;
mod frame;
mod fse;
mod huffman;

pub use self::bits::little_endian;
pub use self::frame::{ZstdBlock, read_frame};
