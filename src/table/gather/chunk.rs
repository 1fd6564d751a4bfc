//! The layout of one chunk, which is the same in the scratch buffer and on the host.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::ArrayRef;

use super::arrays::{Downloaded, Values};
use super::batching::Batching;
use super::column::{Form, OutputColumn};
use crate::algorithm::{GatherColumn, gather};
use crate::device::{DevicePtr, DeviceResult, Stream};
use crate::table::column::{Headers, bitmap_bytes};
use crate::table::device_table::DeviceTable;

/// The alignment that Arrow recommends.
const SECTION_ALIGNMENT: usize = 64;

/// The gathered leaves of one batch, by leaf.
pub type Leaves = BTreeMap<usize, ArrayRef>;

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

    /// Queues the kernels that fill `out`.
    ///
    /// # Safety
    /// The columns are of `table`, `order` points at the index of the chunk's first row, and the stream keeps
    /// both alive. `out` has [`Self::bytes`] bytes.
    pub unsafe fn gather(
        &self,
        stream: &Stream,
        table: &DeviceTable,
        order: DevicePtr,
        out: DevicePtr,
    ) -> DeviceResult<()> {
        let mut fixed = Vec::new();
        for sections in &self.sections {
            let source = &table.leaves[&sections.leaf];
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
                    // SAFETY: `new` reserved both sections for exactly these rows.
                    unsafe {
                        strings.gather_headers(stream, &self.rows, self.rows_of(self.batches.start).len(), values)?;
                        strings.gather_bytes(stream, &self.rows, bytes, out.offset(sections.string_bytes))?;
                    }
                }
            }
        }
        // SAFETY: by the caller's contract, and `new` reserved each section for exactly these rows.
        unsafe { gather(stream, &fixed, order, self.rows.len()) }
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
            (sections.leaf, values.into_array(&table.leaves[&sections.leaf].data_type, rows.len(), validity))
        });
        leaves.collect()
    }
}
