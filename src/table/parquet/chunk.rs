//! Turns the pages that have come down into a column chunk that a row group can take.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, EncodingMask, PageType, Type};
use parquet::column::page::{self, CompressedPage, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnChunkMetaDataBuilder, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::compress::{Codec, Compressed, Uncompressed};
use super::pages::{Page, Pages, plain_part};
use super::physical::ValueOrder;
use super::plain::LENGTH_BYTES;
use super::plain_pages::PlainPages;
use super::statistics::{ChunkBounds, level_histogram};

/// More than a page header without statistics takes.
const HEADER_BYTES: usize = 48;

/// What `SerializedRowGroupWriter::append_column` takes.
pub struct ColumnChunk {
    pub bytes: Bytes,
    pub close: ColumnCloseResult,
    /// Its bounds leave those out.
    pub has_nan: bool,
    pub page_count: usize,
    /// Those of them that the device has compressed too.
    pub compressed_on_device: usize,
    pub downloaded_bytes: usize,
}

/// The part of a column's encoding that the host does.
pub struct ChunkWriter {
    pub column: ColumnDescPtr,
    pub properties: Arc<WriterProperties>,
    pub order: Option<ValueOrder>,
    pub codec: Codec,
}

impl ChunkWriter {
    pub fn write(&self, encoded: &Pages, plain: PlainPages) -> Result<ColumnChunk> {
        let pages: Vec<_> = encoded.iter().collect();
        let downloaded_bytes = encoded.downloaded_bytes() + plain.downloaded_bytes();
        let compressed_on_device = if let PlainPages::Compressed(pages) = &plain { pages.len() } else { 0 };
        let compressed = self.compress(encoded, &pages, plain)?;
        let kinds: Vec<_> = compressed.iter().map(|page| (page.page_type(), page.encoding())).collect();
        let mut sink = TrackedWrite::new(Vec::with_capacity(
            compressed.iter().map(|page| HEADER_BYTES + page.compressed_size()).sum(),
        ));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let written = compressed.into_iter().map(|page| writer.write_page(page)).collect::<Result<Vec<_>>>()?;
        let (bytes, data_pages) = (Bytes::from(sink.into_inner()?), &written[written.len() - pages.len()..]);

        let rows = pages.iter().map(|page| page.rows as u64).sum();
        let mut metadata = self
            .describe_encodings(&kinds)
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(written.iter().map(|page| page.uncompressed_size as i64).sum())
            .set_dictionary_page_offset(encoded.dictionary.as_ref().map(|_| 0))
            .set_data_page_offset(data_pages[0].offset as i64);
        let (properties, bounds) =
            (&self.properties, ChunkBounds { column: &self.column, order: self.order, pages: &pages });
        let enabled = properties.statistics_enabled(self.column.path());
        if enabled != EnabledStatistics::None {
            metadata = metadata
                .set_statistics(bounds.statistics(properties.statistics_truncate_length()))
                .set_unencoded_byte_array_data_bytes(pages.iter().map(|page| self.string_bytes(page)).sum())
                .set_definition_level_histogram(level_histogram(&self.column, &pages));
        }
        let close = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: match enabled {
                EnabledStatistics::Page => bounds.column_index(properties.column_index_truncate_length())?,
                _ => None,
            },
            offset_index: (!properties.offset_index_disabled()).then(|| self.offset_index(&pages, data_pages)),
        };
        let has_nan = pages.iter().any(|page| page.has_nan);
        Ok(ColumnChunk { bytes, close, has_nan, page_count: written.len(), compressed_on_device, downloaded_bytes })
    }

    /// The dictionary page comes first.
    fn compress(&self, encoded: &Pages, pages: &[Page], plain: PlainPages) -> Result<Vec<CompressedPage>> {
        let mut all = Vec::new();
        if let Some(dictionary) = &encoded.dictionary {
            let Compressed { bytes: buf, uncompressed_size } = self.codec.compress(&dictionary.encoded)?;
            let (num_values, encoding) = (dictionary.entries as u32, self.properties.dictionary_page_encoding());
            let page = page::Page::DictionaryPage { buf, num_values, encoding, is_sorted: false };
            all.push(CompressedPage::new(page, uncompressed_size));
        }
        for (page, compressed) in pages.iter().zip(self.compress_data_pages(pages, plain)?) {
            let page = page::Page::DataPage {
                buf: compressed.bytes,
                num_values: page.rows as u32,
                encoding: page.bit_width.map_or(Encoding::PLAIN, |_| self.properties.dictionary_data_page_encoding()),
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            all.push(CompressedPage::new(page, compressed.uncompressed_size));
        }
        Ok(all)
    }

    fn compress_data_pages(&self, pages: &[Page], plain: PlainPages) -> Result<Vec<Compressed>> {
        let packed = pages.iter().map_while(|page| Some(Uncompressed { prefix: page.prefix(), values: page.packed? }));
        let mut on_host: Vec<_> = packed.collect();
        if let PlainPages::Encoded(values) = &plain {
            let pages = &pages[on_host.len()..];
            let values_of = |page: &Page| &values[page.plain.start - plain_part(pages).start..][..page.plain.len()];
            on_host.extend(pages.iter().map(|page| Uncompressed { prefix: page.prefix(), values: values_of(page) }));
        }
        let mut compressed = self.codec.compress_pages(&on_host)?;
        if let PlainPages::Compressed(on_device) = plain {
            compressed.extend(on_device);
        }
        Ok(compressed)
    }

    fn describe_encodings(&self, pages: &[(PageType, Encoding)]) -> ColumnChunkMetaDataBuilder {
        let counts = pages.chunk_by(PartialEq::eq);
        let counts = counts.map(|same| PageEncodingStats {
            page_type: same[0].0,
            encoding: same[0].1,
            count: same.len() as i32,
        });
        let encodings = pages.iter().map(|(_, encoding)| encoding).chain([&Encoding::RLE]);
        ColumnChunkMetaData::builder(Arc::clone(&self.column))
            .set_compression(self.properties.compression(self.column.path()))
            .set_encodings_mask(EncodingMask::new_from_encodings(encodings))
            .set_page_encoding_stats(counts.collect())
    }

    fn offset_index(&self, pages: &[Page], written: &[PageWriteSpec]) -> OffsetIndexMetaData {
        let mut index = OffsetIndexBuilder::new();
        for (page, place) in pages.iter().zip(written) {
            index.append_offset_and_size(place.offset as i64, place.compressed_size as i32);
            index.append_row_count(page.rows as i64);
            index.append_unencoded_byte_array_data_bytes(self.string_bytes(page));
        }
        index.build()
    }

    /// Readers size their buffers by it.
    fn string_bytes(&self, page: &Page) -> Option<i64> {
        let lengths = LENGTH_BYTES * (page.rows - page.nulls);
        (self.column.physical_type() == Type::BYTE_ARRAY).then(|| (page.plain.len() - lengths) as i64)
    }
}
