//! Compresses pages on the host's cores.

use std::io;

use bytes::Bytes;
use parquet::basic::Compression;

use crate::table::transfer::in_parallel;

/// One thread compresses about so much with one context, which takes a while to make.
const TASK_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub enum Codec {
    Uncompressed,
    Snappy,
    Zstd(i32),
}

/// The contents of a page.
pub struct Uncompressed<'a> {
    pub prefix: Vec<u8>,
    pub values: &'a [u8],
}

pub struct Compressed {
    pub bytes: Bytes,
    pub uncompressed_size: usize,
}

enum Compressor {
    None,
    Snappy(Box<snap::raw::Encoder>),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Codec {
    /// The `parquet` crate keeps its other codecs to itself.
    pub fn of(compression: Compression) -> Option<Self> {
        match compression {
            Compression::UNCOMPRESSED => Some(Self::Uncompressed),
            Compression::SNAPPY => Some(Self::Snappy),
            Compression::ZSTD(level) => Some(Self::Zstd(level.compression_level())),
            _ => None,
        }
    }

    pub fn compress(self, input: &[u8]) -> io::Result<Compressed> {
        self.compressor()?.compress(input, &mut Vec::new())
    }

    pub fn compress_pages(self, pages: &[Uncompressed]) -> io::Result<Vec<Compressed>> {
        let tasks = pages.iter().map(|page| page.values.len()).sum::<usize>() / TASK_BYTES + 1;
        let compressed = in_parallel(pages.chunks(pages.len().div_ceil(tasks).max(1)).collect(), |pages| {
            let (mut compressor, mut joined, mut scratch) = (self.compressor()?, Vec::new(), Vec::new());
            pages
                .iter()
                .map(|page| compressor.compress(page.join(&mut joined), &mut scratch))
                .collect::<io::Result<Vec<_>>>()
        });
        Ok(compressed?.into_iter().flatten().collect())
    }

    fn compressor(self) -> io::Result<Compressor> {
        Ok(match self {
            Self::Uncompressed => Compressor::None,
            Self::Snappy => Compressor::Snappy(Box::new(snap::raw::Encoder::new())),
            Self::Zstd(level) => Compressor::Zstd(zstd::bulk::Compressor::new(level)?),
        })
    }
}

impl Uncompressed<'_> {
    fn join<'a>(&'a self, joined: &'a mut Vec<u8>) -> &'a [u8] {
        if self.prefix.is_empty() {
            return self.values;
        }
        joined.clear();
        joined.extend(&self.prefix);
        joined.extend(self.values);
        joined
    }
}

impl Compressor {
    fn compress(&mut self, input: &[u8], scratch: &mut Vec<u8>) -> io::Result<Compressed> {
        let compressed = match self {
            Self::None => input,
            Self::Snappy(encoder) => {
                scratch.resize(snap::raw::max_compress_len(input.len()).max(scratch.len()), 0);
                let length = encoder.compress(input, scratch)?;
                &scratch[..length]
            }
            Self::Zstd(context) => {
                scratch.clear();
                scratch.reserve(zstd::zstd_safe::compress_bound(input.len()));
                context.compress_to_buffer(input, scratch)?;
                scratch
            }
        };
        Ok(Compressed { bytes: Bytes::copy_from_slice(compressed), uncompressed_size: input.len() })
    }
}
