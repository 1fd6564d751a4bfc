//! Stages a few consecutive arrays of one leaf as one piece on the device.
//!
//! A piece has no slice offsets: bitmaps start at bit 0, string offsets count from the piece's own
//! heap, and views hold device addresses.

use datafusion::arrow::array::{ArrayData, BooleanBufferBuilder, OffsetSizeTrait};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer};

use super::lowering::Flat;
use crate::device::{ALIGNMENT, DevicePtr, DeviceResult, Writer};
use crate::sort::column::{Headers, INLINE_BYTES, STRING_BYTES, Storage};
use crate::sort::{SortError, SortResult};

/// Kernels count a string's bytes in 32 bits, and Arrow's own offsets and views stop here too.
const MAX_STRING_BYTES: usize = i32::MAX as usize;

/// Where a piece lies on the device.
pub(super) struct Piece {
    /// Null if no row is null.
    pub validity: DevicePtr,
    pub values: DevicePtr,
    pub heap: DevicePtr,
    pub longest: usize,
}

/// How the bytes of one string array go to the heap.
enum HeapPlan {
    /// The range between the first and last offset.
    Range(Buffer),
    /// The data buffers of a view array as they are, when its rows use most of them.
    WholeBuffers,
    /// Row by row, when the buffers mostly hold other arrays' bytes, as after a slice or a filter.
    Compacted,
}

/// The arrays of a piece, and the room that they need.
pub(super) struct PiecePlan {
    storage: Storage,
    arrays: Vec<Flat>,
    rows: usize,
    /// For strings, one an array.
    heaps: Vec<HeapPlan>,
    heap_bytes: usize,
    longest: usize,
}

fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

fn offsets<O: OffsetSizeTrait>(data: &ArrayData) -> &[O] {
    &data.buffer(0)[..=data.len()]
}

fn views(data: &ArrayData) -> &[u128] {
    &data.buffer(0)[..data.len()]
}

/// The length, data buffer and offset of a view.
fn unpack(view: u128) -> (usize, usize, usize) {
    (view as u32 as usize, (view >> 64) as u32 as usize, (view >> 96) as usize)
}

/// The bytes that a view points to, which are none if it is inline. Under a null it may be anything.
fn viewed(buffers: &[Buffer], view: u128) -> &[u8] {
    let (length, buffer, offset) = unpack(view);
    let outside = buffers.get(buffer).filter(|_| length > INLINE_BYTES);
    outside.and_then(|buffer| buffer.get(offset..offset + length)).unwrap_or_default()
}

/// Replaces buffer and offset, unless the view is inline.
fn with_address(view: u128, address: u64) -> [u64; 2] {
    let rest = if view as u32 as usize > INLINE_BYTES { address } else { (view >> 64) as u64 };
    [view as u64, rest]
}

/// Returns the plan, its bytes and the longest string.
fn plan_offsets<O: OffsetSizeTrait>(data: &ArrayData) -> (HeapPlan, usize, usize) {
    let offsets = offsets::<O>(data);
    let lengths = offsets.iter().zip(&offsets[1..]).map(|(&start, &end)| end - start);
    let longest = lengths.fold(O::zero(), |a, b| if a < b { b } else { a });
    let (start, end) = (offsets[0].as_usize(), offsets[data.len()].as_usize());
    (HeapPlan::Range(data.buffers()[1].slice_with_length(start, end - start)), end - start, longest.as_usize())
}

fn plan_views(data: &ArrayData) -> (HeapPlan, usize, usize) {
    let buffers = &data.buffers()[1..];
    if buffers.is_empty() {
        return (HeapPlan::WholeBuffers, 0, INLINE_BYTES);
    }
    let (mut used, mut longest) = (0, 0);
    for &view in views(data) {
        let (length, ..) = unpack(view);
        used += if length > INLINE_BYTES { length } else { 0 };
        longest = longest.max(length);
    }
    let held: usize = buffers.iter().map(Buffer::len).sum();
    if held <= used + used / 4 {
        return (HeapPlan::WholeBuffers, held, longest);
    }
    let compacted = views(data).iter().map(|&view| viewed(buffers, view).len()).sum();
    (HeapPlan::Compacted, compacted, longest)
}

impl PiecePlan {
    pub fn new(storage: Storage, mut arrays: Vec<Flat>) -> SortResult<Self> {
        arrays.retain(|array| !array.data.is_empty());
        let rows = arrays.iter().map(|array| array.data.len()).sum();
        let mut plan = Self { storage, arrays, rows, heaps: Vec::new(), heap_bytes: 0, longest: 0 };
        let Storage::Strings(headers) = storage else { return Ok(plan) };

        for array in &plan.arrays {
            let (heap, bytes, longest) = match headers {
                Headers::Offsets32 => plan_offsets::<i32>(&array.data),
                Headers::Offsets64 => plan_offsets::<i64>(&array.data),
                Headers::Views => plan_views(&array.data),
            };
            plan.heaps.push(heap);
            plan.heap_bytes += bytes;
            plan.longest = plan.longest.max(longest);
        }
        if plan.longest > MAX_STRING_BYTES {
            return Err(SortError::Limit(format!("{MAX_STRING_BYTES} bytes in one value")));
        }
        if headers == Headers::Offsets32 && u32::try_from(plan.heap_bytes).is_err() {
            return Err(SortError::TooMuchAtOnce("4 GiB of strings".into()));
        }
        Ok(plan)
    }

    pub fn heap_bytes(&self) -> usize {
        padded(self.heap_bytes)
    }

    pub fn section_bytes(&self) -> usize {
        let bitmap = padded(self.rows.div_ceil(8));
        let values = match self.storage {
            Storage::Bits => bitmap,
            Storage::Fixed(width) => padded(self.rows * width),
            Storage::Strings(headers) => padded(self.rows * headers as usize),
        };
        values + if self.has_nulls() { bitmap } else { 0 }
    }

    fn has_nulls(&self) -> bool {
        self.arrays.iter().any(|array| array.nulls.is_some())
    }

    /// Returns where the heap starts.
    pub fn write_heap(&self, writer: &mut Writer) -> DeviceResult<DevicePtr> {
        let start = writer.start_section();
        for (Flat { data, .. }, heap) in self.arrays.iter().zip(&self.heaps) {
            let buffers = &data.buffers()[1..];
            match heap {
                HeapPlan::Range(bytes) => writer.write(bytes)?,
                HeapPlan::WholeBuffers => buffers.iter().try_for_each(|buffer| writer.write(buffer))?,
                HeapPlan::Compacted => views(data).iter().try_for_each(|&view| writer.write(viewed(buffers, view)))?,
            }
        }
        Ok(start)
    }

    pub fn write_sections(&self, writer: &mut Writer, heap: DevicePtr) -> DeviceResult<Piece> {
        let mut validity = DevicePtr::NULL;
        if self.has_nulls() {
            validity = writer.start_section();
            self.write_bitmap(writer, |array| Some(array.nulls.clone()?.into_inner()))?;
        }
        let values = writer.start_section();
        match self.storage {
            Storage::Bits => self.write_bitmap(writer, |Flat { data, .. }| {
                Some(BooleanBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
            })?,
            Storage::Fixed(0) => {}
            Storage::Fixed(width) => {
                for Flat { data, .. } in &self.arrays {
                    writer.write(&data.buffers()[0][data.offset() * width..][..data.len() * width])?;
                }
            }
            Storage::Strings(Headers::Offsets32) => self.write_ends::<i32, _>(writer, |end| end as u32)?,
            Storage::Strings(Headers::Offsets64) => self.write_ends::<i64, _>(writer, |end| end as u64)?,
            Storage::Strings(Headers::Views) => self.write_views(writer, heap)?,
        }
        Ok(Piece { validity, values, heap, longest: self.longest })
    }

    /// An array without a bitmap counts as all ones.
    fn write_bitmap(&self, writer: &mut Writer, bits: impl Fn(&Flat) -> Option<BooleanBuffer>) -> DeviceResult<()> {
        let mut joined = BooleanBufferBuilder::new(self.rows);
        for array in &self.arrays {
            match bits(array) {
                Some(bits) => joined.append_buffer(&bits),
                None => joined.append_n(array.data.len(), true),
            }
        }
        writer.write(joined.as_slice())
    }

    fn write_ends<O: OffsetSizeTrait, U: bytemuck::Pod>(
        &self,
        writer: &mut Writer,
        narrow: impl Fn(usize) -> U,
    ) -> DeviceResult<()> {
        let mut start = 0;
        for Flat { data, .. } in &self.arrays {
            let offsets = offsets::<O>(data);
            let first = offsets[0].as_usize();
            writer.write_converted(&offsets[1..], |end| narrow(end.as_usize() - first + start))?;
            start += offsets[data.len()].as_usize() - first;
        }
        Ok(())
    }

    /// Walks the heap in the order in which [`Self::write_heap`] filled it.
    fn write_views(&self, writer: &mut Writer, heap: DevicePtr) -> DeviceResult<()> {
        let mut next = heap.address();
        let mut advance = |bytes: usize| {
            next += bytes as u64;
            next - bytes as u64
        };
        for (Flat { data, .. }, plan) in self.arrays.iter().zip(&self.heaps) {
            let (views, buffers) = (views(data), &data.buffers()[1..]);
            if buffers.is_empty() {
                writer.write(&data.buffers()[0][data.offset() * STRING_BYTES..][..size_of_val(views)])?;
            } else if matches!(plan, HeapPlan::Compacted) {
                writer.write_converted(views, |&view| with_address(view, advance(viewed(buffers, view).len())))?;
            } else {
                let starts: Vec<u64> = buffers.iter().map(|buffer| advance(buffer.len())).collect();
                writer.write_converted(views, |&view| {
                    // An inline view's text reads as any index. Clamping it saves a branch.
                    let (_, buffer, offset) = unpack(view);
                    with_address(view, starts[buffer.min(starts.len() - 1)] + offset as u64)
                })?;
            }
        }
        Ok(())
    }
}
