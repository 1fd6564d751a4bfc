//! Brings down the plain pages of a chunk, which hold most of its bytes. Where that pays, they are compressed first.
//!
//! The cores compress one page of each chunk as a sample. They take the whole chunk if:
//!
//! - The device's page is over 4% larger than theirs, or theirs is under a sixteenth of its input.
//! - The plain pages have under 1 MiB together or under 32 KiB on average, unless the device is forced.
//! - A page has over 8 MiB, or the device has no room. It needs 28 bytes for each byte of a page, within 1/128 of its budget.

use arrow::error::ArrowError;

use super::compress::{Codec, Compressed};
use super::pages::{Page, plain_part};
use super::plain::PlainValues;
use crate::algorithm::compress::{BLOCK_BYTES, BLOCK_FOOTPRINT, Frame, MAX_BLOCKS, compress_snappy, compress_zstd};
use crate::device::{DeviceError, DevicePtr, DeviceResult, HostBuffer, Stream};
use crate::table::error::{TableError, TableResult};

/// The device searches about as hard as this level does.
const MAX_ZSTD_LEVEL: i32 = 3;
/// The device's page may be larger than the host's by one part in so many.
const SIZE_TOLERANCE: usize = 25;
/// Pages that shrink more than this have long repeats, which a core is fast at and the device cuts short.
const MAX_RATIO: usize = 16;
/// A core compresses less than this in the time that the device takes for any amount.
const MIN_BYTES: usize = 1 << 20;
/// Smaller pages would leave most threads of their blocks idle.
const MIN_PAGE_BYTES: usize = BLOCK_BYTES / 4;
/// The window that zstd's format asks every decoder to take.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// Sixteen chunks may be in work at once, and together they leave most of the device's memory to others.
const DEVICE_MEMORY_SHARE: usize = 128;

/// When the device compresses pages.
#[derive(Clone, Copy, PartialEq)]
pub enum DeviceCompression {
    Never,
    WhereItPays,
    /// However few bytes they have, if the result is as small.
    Forced,
}

pub enum PlainPages {
    /// Their values, end to end.
    Encoded(HostBuffer),
    Compressed(Vec<Compressed>),
}

type Compress = unsafe fn(&Stream, DevicePtr, &[Frame]) -> DeviceResult<Vec<Vec<u8>>>;

impl PlainPages {
    /// `pages` are the plain pages of `values`.
    pub fn fetch(
        stream: &Stream,
        values: &PlainValues,
        pages: &[Page],
        codec: Codec,
        when: DeviceCompression,
    ) -> TableResult<Self> {
        let bytes = plain_part(pages).len();
        let pays = match when {
            DeviceCompression::Never => false,
            DeviceCompression::WhereItPays => bytes >= MIN_BYTES.max(pages.len() * MIN_PAGE_BYTES),
            DeviceCompression::Forced => bytes > 0,
        };
        match pays.then(|| compress_on_device(stream, values, pages, codec)) {
            Some(Ok(Some(compressed))) => Ok(Self::Compressed(compressed)),
            None | Some(Ok(None) | Err(TableError::Device(DeviceError::OutOfMemory(_)))) => {
                Ok(Self::Encoded(values.download(stream, plain_part(pages))?))
            }
            Some(Err(error)) => Err(error),
        }
    }

    pub fn downloaded_bytes(&self) -> usize {
        match self {
            Self::Encoded(values) => values.len(),
            Self::Compressed(pages) => pages.iter().map(|page| page.bytes.len()).sum(),
        }
    }
}

/// `None` if the host is to do it.
fn compress_on_device(
    stream: &Stream,
    values: &PlainValues,
    pages: &[Page],
    codec: Codec,
) -> TableResult<Option<Vec<Compressed>>> {
    let compress: Compress = match codec {
        Codec::Snappy => compress_snappy,
        Codec::Zstd(..=MAX_ZSTD_LEVEL) => compress_zstd,
        _ => return Ok(None),
    };
    let frames: Vec<_> =
        pages.iter().map(|page| Frame { prefix: page.prefix(), device_bytes: page.plain.len() }).collect();
    let memory = stream.workspace().client().device_limit().bytes / DEVICE_MEMORY_SHARE;
    let most_blocks = MAX_BLOCKS.min(memory / BLOCK_FOOTPRINT);
    if frames.iter().any(|frame| frame.size() > MAX_PAGE_BYTES || frame.block_count() > most_blocks) {
        return Ok(None);
    }

    // The user has asked for what the codec's own library makes, so one page shows whether the device is as good.
    let sample = frames.iter().position(|frame| frame.device_bytes > 0).unwrap_or(0);
    let whole = [&frames[sample].prefix[..], &values.download(stream, pages[sample].plain.clone())?].concat();
    let on_host = codec.compress(&whole).map_err(ArrowError::from)?.bytes.len();
    let most_bytes = on_host + on_host / SIZE_TOLERANCE;
    if on_host * MAX_RATIO < whole.len() {
        return Ok(None);
    }

    let mut compressed = Vec::new();
    while compressed.len() < pages.len() {
        let (first, mut blocks) = (compressed.len(), 0);
        let fits = |frame: &&Frame| {
            blocks += frame.block_count();
            blocks <= most_blocks
        };
        let taken = first..first + frames[first..].iter().take_while(fits).count();
        let (frames, part) = (&frames[taken.clone()], values.encode(stream, plain_part(&pages[taken]))?);
        // SAFETY: the part has the values of these frames, which have few enough blocks.
        let results = unsafe { compress(stream, part.start, frames) }?;

        if sample.checked_sub(first).and_then(|index| results.get(index)).is_some_and(|page| page.len() > most_bytes) {
            return Ok(None);
        }
        let sizes = frames.iter().map(Frame::size);
        compressed.extend(
            sizes.zip(results).map(|(uncompressed_size, bytes)| Compressed { bytes: bytes.into(), uncompressed_size }),
        );
    }
    Ok(Some(compressed))
}
