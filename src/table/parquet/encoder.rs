//! Which columns the device encodes, and the steps for one chunk of them.

use std::ops::Range;
use std::sync::Arc;

use arrow::error::ArrowError;
use parquet::basic::{Encoding, Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{ChunkWriter, ColumnChunk};
use super::compress::Codec;
use super::dictionary::Dictionary;
use super::pages::{PageFormat, Pages};
use super::physical::Physical;
use super::plain::PlainValues;
use super::plain_pages::{DeviceCompression, PlainPages};
use super::source::Source;
use crate::device::{GpuClient, Stream, Workspace};
use crate::table::error::{TableError, TableResult, invalid};
use crate::table::order::RowOrder;

/// Kernels count a page's rows and bytes in 32 bits. A higher limit is lowered to this.
const MAX_PAGE_LIMIT: usize = 1 << 30;

/// Encodes one column of an ordered table. Any number of threads may use it at once.
pub struct ColumnEncoder {
    order: Arc<RowOrder>,
    column: usize,
    format: PageFormat,
    /// The limit of a dictionary page, if the column may have one.
    dictionary_bytes: Option<usize>,
    compression: DeviceCompression,
    writer: ChunkWriter,
}

impl ColumnEncoder {
    /// `leaf` is what the `parquet` crate makes of the table's `column`. `None` if that crate has to encode it.
    pub fn new(
        order: &Arc<RowOrder>,
        column: usize,
        leaf: ColumnDescPtr,
        properties: &Arc<WriterProperties>,
        compression: DeviceCompression,
    ) -> Option<Self> {
        let path = leaf.path();
        let is_obeyed = properties.writer_version() == WriterVersion::PARQUET_1_0
            && matches!(properties.encoding(path), None | Some(Encoding::PLAIN))
            && properties.bloom_filter_properties(path).is_none()
            && !properties.write_page_header_statistics(path);
        let source = Source::of(order.table(), column).filter(|_| is_obeyed && path.parts().len() == 1)?;
        let mut physical = Physical::of(&source.values.data_type, &leaf)?;
        physical.order.take_if(|_| properties.statistics_enabled(path) == EnabledStatistics::None);

        let format = PageFormat {
            physical,
            has_levels: leaf.max_def_level() > 0,
            max_rows: properties.data_page_row_count_limit().clamp(1, MAX_PAGE_LIMIT),
            max_bytes: properties.column_data_page_size_limit(path).clamp(1, MAX_PAGE_LIMIT),
        };
        // Readers of version 1 expect no dictionary of these types.
        let has_dictionary = properties.dictionary_enabled(path)
            && !matches!(leaf.physical_type(), Type::BOOLEAN | Type::FIXED_LEN_BYTE_ARRAY);
        let dictionary_bytes =
            has_dictionary.then(|| properties.column_dictionary_page_size_limit(path).min(MAX_PAGE_LIMIT));
        let codec = Codec::of(properties.compression(path))?;
        let writer = ChunkWriter { column: leaf, properties: Arc::clone(properties), order: physical.order, codec };
        Some(Self { order: Arc::clone(order), column, format, dictionary_bytes, compression, writer })
    }

    /// The chunk of the order's rows `slots`, of which there is at least one. The order must be complete.
    pub fn encode(&self, client: &Arc<GpuClient>, slots: Range<usize>) -> TableResult<ColumnChunk> {
        let (pages, plain) = self.encode_pages(&Stream::new(&Workspace::brief(client))?, slots)?;
        Ok(self.writer.write(&pages, plain).map_err(ArrowError::from)?)
    }

    fn encode_pages(&self, stream: &Stream, slots: Range<usize>) -> TableResult<(Pages, PlainPages)> {
        let source =
            Source::of(self.order.table(), self.column).filter(|_| !slots.is_empty() && slots.end <= self.order.rows());
        let source = source.ok_or_else(|| invalid(format!("the order has no rows {slots:?}")))?;
        stream.keep_alive(&self.order);
        // SAFETY: by the three statements above.
        let defined = unsafe { source.defined(stream, &self.order, &slots) }?;
        if defined.count < slots.len() && !self.format.has_levels {
            return Err(TableError::LeftToCpu("a dictionary of a required column has a null".into()));
        }
        // SAFETY: the indices are of the source's values, from whose type the format was made.
        let values = unsafe {
            PlainValues::gather(stream, source.values, self.format.physical, &defined.indices, defined.count)
        }?;
        let dictionary = match self.dictionary_bytes.filter(|_| values.count > 0) {
            Some(max_bytes) => Dictionary::new(stream, &values, max_bytes)?,
            None => None,
        };
        // SAFETY: all of these were made from one another.
        let pages =
            unsafe { Pages::encode(stream, self.format, slots.len(), defined.rows.as_ref(), &values, dictionary) }?;
        let plain: Vec<_> = pages.iter().filter(|page| page.packed.is_none()).collect();
        let plain = PlainPages::fetch(stream, &values, &plain, self.writer.codec, self.compression)?;
        Ok((pages, plain))
    }
}
