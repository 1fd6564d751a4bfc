//! The consumer of an order that encodes its rows as Parquet.
//!
//! A [`ColumnEncoder`] makes one column chunk at a time, in these steps:
//!
//! 1. [`source`] finds the chunk's values, and [`plain`] gathers them in Parquet's physical types.
//! 2. [`dictionary`] numbers the distinct ones, for as long as they fit a dictionary page.
//! 3. [`pages`] cuts pages, encodes their levels and indices, finds their bounds, and downloads all that.
//! 4. [`plain_pages`] compresses the plain pages where that pays, and downloads them.
//! 5. On the host, [`compress`] compresses the other pages, and [`chunk`] adds headers, [`statistics`] and indexes.
//!
//! As with the `parquet` crate, a page keeps to its limits of rows and bytes unless one value is larger, and plain pages
//! follow a full dictionary. No dictionary is written where that would make a chunk larger.

mod chunk;
mod compress;
mod dictionary;
mod encoder;
mod pages;
mod physical;
mod plain;
mod plain_pages;
mod source;
mod statistics;

pub use self::chunk::ColumnChunk;
pub use self::encoder::ColumnEncoder;
pub use self::plain_pages::DeviceCompression;
