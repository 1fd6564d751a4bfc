//! Lists the pages of a column chunk, and checks what their headers claim.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::columns::Destination;
use super::format::{StoredAs, ValueFormat};
use super::header::{PageHeader, PageKind};
use super::page::{Levels, Page, Pages, ValueEncoding};
use crate::algorithm::decompress::Packed;

/// One thread of the device walks from each string to the next. For more than these in a page, a core is faster.
const MAX_STRINGS_IN_PAGE: usize = 1 << 20;
/// Some writers leave the dictionary or the headers out of a chunk's size in the footer.
const SLACK_BYTES: usize = 4 << 20;

/// Parquet's numbers for its encodings.
mod encoding {
    pub const PLAIN: usize = 0;
    pub const PLAIN_DICTIONARY: usize = 2;
    pub const RLE: usize = 3;
    pub const BIT_PACKED: usize = 4;
    pub const DELTA_BINARY_PACKED: usize = 5;
    pub const DELTA_LENGTH_BYTE_ARRAY: usize = 6;
    pub const DELTA_BYTE_ARRAY: usize = 7;
    pub const RLE_DICTIONARY: usize = 8;
    pub const BYTE_STREAM_SPLIT: usize = 9;

    /// Writers name any of these for levels that a page does not have.
    pub const OF_LEVELS: [usize; 3] = [PLAIN, RLE, BIT_PACKED];
}

/// A column chunk of a file, and where its values go. The footer's sizes and offsets of it are not negative.
#[derive(Clone)]
pub struct StoredChunk {
    pub footer: Arc<ParquetMetaData>,
    pub row_group: usize,
    pub leaf: usize,
    pub format: ValueFormat,
    pub to: Destination,
}

/// A page's header, and the bytes after it.
pub(super) type StoredPage = (PageHeader, Range<usize>);

impl StoredChunk {
    fn metadata(&self) -> &ColumnChunkMetaData {
        self.footer.row_group(self.row_group).column(self.leaf)
    }

    /// Within the file.
    pub fn range(&self) -> Range<u64> {
        let (start, length) = self.metadata().byte_range();
        start..start + length
    }

    pub fn stored_bytes(&self) -> usize {
        self.metadata().compressed_size() as usize
    }

    /// Whether only the host can decompress it.
    pub fn has_host_codec(&self) -> bool {
        !matches!(self.metadata().compression(), Compression::UNCOMPRESSED | Compression::SNAPPY | Compression::ZSTD(_))
    }

    /// The memory of the host that staging it takes.
    pub fn host_bytes(&self) -> usize {
        if self.has_host_codec() { 2 * (self.stored_bytes() + self.unpacked_bytes()) } else { self.stored_bytes() }
    }

    fn unpacked_bytes(&self) -> usize {
        self.metadata().uncompressed_size() as usize
    }

    /// The chunk is `range` of `buffer`. `None` if its pages do not add up to what the footer says.
    pub(super) fn read_headers(&self, buffer: &[u8], range: Range<usize>) -> Option<Vec<StoredPage>> {
        let mut rest = &buffer[range.clone()];
        let mut pages = Vec::new();
        let (mut rows, mut size) = (0, 0);
        while !rest.is_empty() {
            let header = PageHeader::read(&mut rest)?;
            let start = range.end - rest.len();
            rest.split_off(..header.stored_size)?;
            size += header.size;
            match header.kind {
                PageKind::Dictionary if !pages.is_empty() => return None,
                PageKind::Dictionary => {}
                _ => rows += header.values,
            }
            pages.push((header, start..range.end - rest.len()));
        }
        (rows == self.to.rows && size.saturating_sub(SLACK_BYTES) / 2 <= self.unpacked_bytes()).then_some(pages)
    }

    /// The pages where they lie. `None` unless the device can decompress and decode them all.
    pub(super) fn as_stored(&self, buffer: &[u8], pages: &[StoredPage]) -> Option<Pages> {
        self.describe(pages.iter().map(|(header, bytes)| (header, bytes.clone())), |body, size| {
            match self.metadata().compression() {
                Compression::UNCOMPRESSED => Some(Packed::stored(body)),
                _ if size == 0 => Some(Packed::stored(0..0)),
                Compression::SNAPPY => Packed::snappy(buffer, body, size),
                Compression::ZSTD(_) => Packed::zstd(buffer, body, size),
                _ => None,
            }
        })
    }

    /// Has the `parquet` crate decompress the chunk's `bytes`. Returns the pages, and the pieces of their buffer.
    pub(super) fn decompressed(&self, bytes: &[u8], pages: &[StoredPage]) -> Option<(Pages, Vec<Bytes>)> {
        // What the device cannot decode need not be decompressed.
        pages.iter().try_for_each(|(header, _)| self.encoding_of(header).map(drop))?;
        let from_start =
            self.metadata().clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(0);
        let bytes = Arc::new(Bytes::copy_from_slice(bytes));
        let reader = SerializedPageReader::new(bytes, &from_start.build().ok()?, self.to.rows, None).ok()?;
        let pieces: Vec<_> = reader.map(|page| Some(page.ok()?.buffer().clone())).collect::<Option<_>>()?;

        let ranges = pieces.iter().scan(0, |end, piece| {
            *end += piece.len();
            Some(*end - piece.len()..*end)
        });
        let described =
            self.describe(pages.iter().map(|(header, _)| header).zip(ranges), |body, _| Some(Packed::stored(body)))?;
        (pieces.len() == pages.len()).then_some((described, pieces))
    }

    /// `unpack` gets the compressed part of a page, and the size that the header claims for it.
    fn describe<'a>(
        &self,
        stored: impl Iterator<Item = (&'a PageHeader, Range<usize>)>,
        unpack: impl Fn(Range<usize>, usize) -> Option<Packed>,
    ) -> Option<Pages> {
        let is_optional = self.metadata().column_descr().max_def_level() > 0;
        let mut pages = Pages::default();
        for (header, bytes) in stored {
            let encoding = self.encoding_of(header)?;
            let page = |levels, body| Page { rows: header.values, encoding, levels, body };
            match header.kind {
                PageKind::Dictionary => {
                    let body = unpack(bytes, header.size)?;
                    let fits = header.values * self.format.stored_width as usize <= body.size;
                    pages.dictionary = Some(fits.then(|| page(Levels::None, body))?);
                }
                _ if header.values == 0 || (encoding == ValueEncoding::Dictionary && pages.dictionary.is_none()) => {
                    return None;
                }
                PageKind::Version1 { level_encodings } => {
                    let levels = match is_optional {
                        _ if !level_encodings.iter().all(|it| encoding::OF_LEVELS.contains(it)) => return None,
                        true => (level_encodings[0] == encoding::RLE).then_some(Levels::BeforeValues)?,
                        false => Levels::None,
                    };
                    pages.data.push(page(levels, unpack(bytes, header.size)?));
                }
                PageKind::Version2 { nulls, repetition_bytes, definition_bytes, is_compressed } => {
                    let level_bytes = repetition_bytes + definition_bytes;
                    let size = header.size.checked_sub(level_bytes).filter(|_| level_bytes <= bytes.len())?;
                    let body = bytes.start + level_bytes..bytes.end;
                    let levels = match is_optional {
                        true => Levels::Apart { bytes: body.start - definition_bytes..body.start, nulls },
                        false => (nulls == 0).then_some(Levels::None)?,
                    };
                    pages
                        .data
                        .push(page(levels, if is_compressed { unpack(body, size)? } else { Packed::stored(body) }));
                }
            }
        }
        Some(pages)
    }

    /// `None` unless the device decodes the page's encoding for this chunk's type.
    fn encoding_of(&self, header: &PageHeader) -> Option<ValueEncoding> {
        use StoredAs::*;
        let is_dictionary = matches!(header.kind, PageKind::Dictionary);
        let encoding = match (header.encoding, self.format.stored_as) {
            (_, Bit) if is_dictionary => return None,
            (encoding::PLAIN, _) => ValueEncoding::Plain,
            (encoding::PLAIN_DICTIONARY, _) if is_dictionary => ValueEncoding::Plain,
            _ if is_dictionary => return None,
            (encoding::PLAIN_DICTIONARY | encoding::RLE_DICTIONARY, _) => ValueEncoding::Dictionary,
            (encoding::RLE, Bit) => ValueEncoding::RunLength,
            (encoding::DELTA_BINARY_PACKED, Integer) => ValueEncoding::Delta,
            (encoding::DELTA_LENGTH_BYTE_ARRAY, Binary | Text) => ValueEncoding::DeltaLength,
            (encoding::DELTA_BYTE_ARRAY, Binary | Text) => ValueEncoding::DeltaPrefix,
            (encoding::BYTE_STREAM_SPLIT, Integer | Bytes | BigEndianInteger) => ValueEncoding::Split,
            _ => return None,
        };
        let is_walked = encoding == ValueEncoding::Plain && self.format.is_string();
        (!is_walked || header.values <= MAX_STRINGS_IN_PAGE).then_some(encoding)
    }
}
