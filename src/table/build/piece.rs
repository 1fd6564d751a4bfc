//! Stages a few consecutive arrays of one leaf as one piece on the device.
//!
//! A piece has no slice offsets: bitmaps start at bit 0, string offsets count from the piece's own
//! heap, and numbers and views are in [pages](super::pages).

use arrow::array::{ArrayData, BooleanBufferBuilder, OffsetSizeTrait};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};

use super::numbers::{is_number, write_numbers};
use super::pages::page_overhead;
use super::views::{Lengths, Views, write_views};
use crate::device::{ALIGNMENT, DevicePtr, DeviceResult, StagingWriter};
use crate::table::column::{Headers, Storage};
use crate::table::error::{TableError, TableResult};

/// Kernels count a string's bytes in 32 bits, and Arrow's own offsets and views stop here too.
const MAX_STRING_BYTES: usize = i32::MAX as usize;

/// One batch's rows of a leaf. The nulls stand apart because they may be a parent's.
pub struct LeafArray {
    pub data: ArrayData,
    pub nulls: Option<NullBuffer>,
}

/// Where a piece lies on the device.
pub(super) struct Piece {
    /// Null if no row is null.
    pub validity: DevicePtr,
    pub values: DevicePtr,
    pub heap: DevicePtr,
    pub longest: usize,
    /// The bytes that its views point to, once for each view.
    pub view_bytes: usize,
}

/// The arrays of a piece, and the device memory that they need.
pub(super) struct PiecePlan {
    storage: Storage,
    arrays: Vec<LeafArray>,
    rows: usize,
    /// One for each array, if they are views.
    views: Vec<Views>,
    /// The bytes of strings.
    heap: Vec<Buffer>,
    /// Where [`Self::write_heap`] has put them.
    heap_start: DevicePtr,
}

fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

fn offsets<O: OffsetSizeTrait>(data: &ArrayData) -> &[O] {
    &data.buffer(0)[..=data.len()]
}

/// The bytes between the first and the last offset.
fn spanned<O: OffsetSizeTrait>(LeafArray { data, .. }: &LeafArray) -> Buffer {
    let (start, end) = (offsets::<O>(data)[0].as_usize(), offsets::<O>(data)[data.len()].as_usize());
    data.buffers()[1].slice_with_length(start, end - start)
}

impl PiecePlan {
    pub fn new(storage: Storage, mut arrays: Vec<LeafArray>) -> TableResult<Self> {
        arrays.retain(|array| !array.data.is_empty());
        let (rows, mut views) = (arrays.iter().map(|array| array.data.len()).sum(), Vec::new());
        let heap = match storage {
            Storage::Bits | Storage::Fixed(_) => Vec::new(),
            Storage::Strings(Headers::Offsets32) => arrays.iter().map(spanned::<i32>).collect(),
            Storage::Strings(Headers::Offsets64) => arrays.iter().map(spanned::<i64>).collect(),
            Storage::Strings(Headers::Views) => {
                views.extend(arrays.iter().map(|array| Views::of(&array.data)));
                views.iter().flat_map(|array| array.buffers.iter().cloned()).collect()
            }
        };
        let plan = Self { storage, arrays, rows, views, heap, heap_start: DevicePtr::NULL };
        if storage == Storage::Strings(Headers::Offsets32) && u32::try_from(plan.heap_bytes()).is_err() {
            return Err(TableError::TooMuchAtOnce("4 GiB of strings".into()));
        }
        Ok(plan)
    }

    pub fn heap_bytes(&self) -> usize {
        padded(self.heap.iter().map(Buffer::len).sum())
    }

    /// An upper bound, since pages may turn out shorter.
    pub fn section_bytes(&self) -> usize {
        let bitmap = padded(self.rows.div_ceil(8));
        let values = match self.storage {
            Storage::Bits => bitmap,
            Storage::Fixed(width) => padded(self.rows * width),
            Storage::Strings(headers) => padded(self.rows * headers as usize),
        };
        values + page_overhead(self.rows) + if self.has_nulls() { bitmap } else { 0 }
    }

    fn has_nulls(&self) -> bool {
        self.arrays.iter().any(|array| array.nulls.is_some())
    }

    pub fn write_heap(&mut self, writer: &mut StagingWriter) -> DeviceResult<()> {
        self.heap_start = writer.start_section();
        self.heap.iter().try_for_each(|bytes| writer.write(bytes))
    }

    /// Call it after [`Self::write_heap`].
    pub fn write_sections(&self, writer: &mut StagingWriter) -> TableResult<Piece> {
        let mut validity = DevicePtr::NULL;
        if self.has_nulls() {
            validity = writer.start_section();
            self.write_bitmap(writer, |array| Some(array.nulls.clone()?.into_inner()))?;
        }
        let (heap, mut values) = (self.heap_start, writer.start_section());
        let Lengths { mut longest, mut viewed } = Lengths::default();
        match self.storage {
            Storage::Bits => self.write_bitmap(writer, |LeafArray { data, .. }| {
                Some(BooleanBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
            })?,
            Storage::Fixed(0) => {}
            Storage::Fixed(width) => {
                let arrays = self.arrays.iter().map(|array| &array.data);
                let mut arrays = arrays.map(|data| &data.buffers()[0][data.offset() * width..][..data.len() * width]);
                match is_number(width) {
                    true => values = write_numbers(writer, width, self.rows, arrays)?,
                    false => arrays.try_for_each(|bytes| writer.write(bytes))?,
                }
            }
            Storage::Strings(Headers::Offsets32) => longest = self.write_ends::<i32, _>(writer, |end| end as u32)?,
            Storage::Strings(Headers::Offsets64) => longest = self.write_ends::<i64, _>(writer, |end| end as u64)?,
            Storage::Strings(Headers::Views) => {
                (values, Lengths { longest, viewed }) = write_views(writer, &self.views, heap)?
            }
        }
        if longest > MAX_STRING_BYTES {
            return Err(TableError::Limit(format!("{MAX_STRING_BYTES} bytes in one value")));
        }
        Ok(Piece { validity, values, heap, longest, view_bytes: viewed })
    }

    /// An array without a bitmap counts as all ones.
    fn write_bitmap(
        &self,
        writer: &mut StagingWriter,
        bits: impl Fn(&LeafArray) -> Option<BooleanBuffer>,
    ) -> DeviceResult<()> {
        let mut joined = BooleanBufferBuilder::new(self.rows);
        for array in &self.arrays {
            match bits(array) {
                Some(bits) => joined.append_buffer(&bits),
                None => joined.append_n(array.data.len(), true),
            }
        }
        writer.write(joined.as_slice())
    }

    /// Returns the longest string.
    fn write_ends<O: OffsetSizeTrait, U: bytemuck::Pod>(
        &self,
        writer: &mut StagingWriter,
        narrow: impl Fn(usize) -> U,
    ) -> DeviceResult<usize> {
        let (mut start, mut longest) = (0, O::zero());
        for LeafArray { data, .. } in &self.arrays {
            let offsets = offsets::<O>(data);
            let first = offsets[0].as_usize();
            writer.write_converted(&offsets[1..], |end| narrow(end.as_usize() - first + start))?;
            start += offsets[data.len()].as_usize() - first;
            let lengths = offsets.iter().zip(&offsets[1..]).map(|(&start, &end)| end - start);
            longest = lengths.fold(longest, |a, b| if a < b { b } else { a });
        }
        Ok(longest.as_usize())
    }
}
