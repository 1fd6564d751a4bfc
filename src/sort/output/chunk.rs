//! The layout of one chunk, which is the same in the scratch buffer and on the host.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Leaves;
use super::arrays::{Downloaded, Values};
use super::batching::Batching;
use super::strings::SortedStrings;
use crate::algorithm::{GatherColumn, gather};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Stream};
use crate::sort::column::{DeviceColumn, Headers, INLINE_BYTES, STRING_BYTES, Storage, bitmap_bytes};
use crate::sort::input::DeviceTable;

/// The alignment that Arrow recommends.
const SECTION_ALIGNMENT: usize = 64;

enum Form {
    Bits,
    Fixed(usize),
    Strings(SortedStrings),
}

/// How one leaf is gathered.
pub struct OutputColumn {
    form: Form,
    nullable: bool,
}

impl OutputColumn {
    pub fn new(stream: &Stream, column: &DeviceColumn, order: &DeviceBuffer, rows: usize) -> DeviceResult<Self> {
        let form = match column.storage {
            Storage::Bits => Form::Bits,
            Storage::Fixed(width) => Form::Fixed(width),
            // Inline strings are Arrow views as they stand.
            Storage::Strings(Headers::Views) if column.longest <= INLINE_BYTES => Form::Fixed(STRING_BYTES),
            Storage::Strings(headers) => {
                Form::Strings(SortedStrings::new(stream, column.values.ptr(), headers, order.ptr(), rows)?)
            }
        };
        Ok(Self { form, nullable: column.validity.is_some() })
    }

    pub fn strings(&self) -> Option<&SortedStrings> {
        match &self.form {
            Form::Strings(strings) => Some(strings),
            _ => None,
        }
    }

    /// Without the bytes of strings.
    pub fn bits_per_row(&self) -> usize {
        usize::from(self.nullable)
            + match &self.form {
                Form::Bits => 1,
                Form::Fixed(width) => 8 * width,
                Form::Strings(strings) => 8 * strings.headers as usize,
            }
    }
}

/// Where one leaf's sections start. Each runs through all batches of the chunk.
struct Sections<'a> {
    leaf: usize,
    column: &'a OutputColumn,
    validity: usize,
    values: usize,
    string_bytes: usize,
}

pub struct ChunkLayout<'a> {
    batching: &'a Batching,
    batches: Range<usize>,
    pub rows: Range<usize>,
    sections: Vec<Sections<'a>>,
    pub bytes: usize,
}

/// The bytes of the headers of `rows` rows in `batches` batches. Offsets have one more a batch.
fn header_bytes(headers: Headers, rows: usize, batches: usize) -> usize {
    (rows + if headers == Headers::Views { 0 } else { batches }) * headers as usize
}

impl<'a> ChunkLayout<'a> {
    pub fn new(columns: &'a BTreeMap<usize, OutputColumn>, batching: &'a Batching, batches: Range<usize>) -> Self {
        let rows = batching.rows(batches.clone());
        let bitmap = bitmap_bytes(rows.len());
        let mut bytes = 0;
        let mut reserve = |size: usize| {
            let start = bytes;
            bytes += size.next_multiple_of(SECTION_ALIGNMENT);
            start
        };
        let sections = columns.iter().map(|(&leaf, column)| {
            let (values, string_bytes) = match &column.form {
                Form::Bits => (bitmap, 0),
                Form::Fixed(width) => (rows.len() * width, 0),
                Form::Strings(strings) => (
                    header_bytes(strings.headers, rows.len(), batches.len()),
                    batching.string_bytes(leaf, batches.clone()),
                ),
            };
            let validity = reserve(if column.nullable { bitmap } else { 0 });
            Sections { leaf, column, validity, values: reserve(values), string_bytes: reserve(string_bytes) }
        });
        let sections = sections.collect();
        Self { batching, batches, rows, sections, bytes }
    }

    /// The rows of `batch`, counted from the chunk's first.
    pub fn rows_of(&self, batch: usize) -> Range<usize> {
        let rows = self.batching.rows(batch..batch + 1);
        rows.start - self.rows.start..rows.end - self.rows.start
    }

    /// Queues the kernels that fill `out`. `order` points at the chunk's first row.
    pub fn gather(&self, stream: &Stream, table: &DeviceTable, order: DevicePtr, out: DevicePtr) -> DeviceResult<()> {
        let mut fixed = Vec::new();
        for sections in &self.sections {
            let source = &table.columns[sections.leaf];
            if let Some(validity) = &source.validity {
                fixed.push(GatherColumn::bits(validity.ptr(), out.offset(sections.validity)));
            }
            let values = out.offset(sections.values);
            match &sections.column.form {
                Form::Bits => fixed.push(GatherColumn::bits(source.values.ptr(), values)),
                Form::Fixed(0) => {}
                Form::Fixed(width) => fixed.push(GatherColumn::fixed(source.values.ptr(), values, *width)),
                Form::Strings(strings) => {
                    let bytes = self.batching.string_bytes(sections.leaf, self.batches.clone());
                    strings.gather_headers(stream, &self.rows, self.rows_of(self.batches.start).len(), values)?;
                    strings.gather_bytes(stream, &self.rows, bytes, out.offset(sections.string_bytes))?;
                }
            }
        }
        gather(stream, &fixed, order, self.rows.len())
    }

    /// The arrays of one batch.
    pub fn leaves(&self, table: &DeviceTable, downloaded: &Downloaded, batch: usize) -> Leaves {
        let rows = self.rows_of(batch);
        let earlier = self.batches.start..batch;
        let leaves = self.sections.iter().map(|sections| {
            let values = match &sections.column.form {
                Form::Bits => Values::Bits(downloaded.bits(sections.values, &rows)),
                Form::Fixed(width) => {
                    Values::Fixed(downloaded.buffer(sections.values + rows.start * width, rows.len() * width))
                }
                Form::Strings(strings) => Values::Strings {
                    headers: downloaded.buffer(
                        sections.values + header_bytes(strings.headers, rows.start, earlier.len()),
                        header_bytes(strings.headers, rows.len(), 1),
                    ),
                    bytes: downloaded.buffer(
                        sections.string_bytes + self.batching.string_bytes(sections.leaf, earlier.clone()),
                        self.batching.string_bytes(sections.leaf, batch..batch + 1),
                    ),
                },
            };
            let validity = sections.column.nullable.then(|| downloaded.bits(sections.validity, &rows));
            (sections.leaf, values.into_array(&table.columns[sections.leaf].data_type, rows.len(), validity))
        });
        leaves.collect()
    }
}
