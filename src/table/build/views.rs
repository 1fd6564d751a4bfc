//! Stages view arrays. Their data buffers go to the heap, and the views in pages.
//!
//! A page of strings shorter than 256 bytes takes 4 bytes a row, for a length and an offset, and then
//! the bytes of its inline strings. Any other page has the views, with device addresses.

use std::hint::select_unpredictable;

use arrow::array::ArrayData;
use arrow::buffer::{Buffer, ScalarBuffer};

use super::pages::{Page, write_pages};
use crate::algorithm::tuning::{PACKED_LENGTH_BITS, PAGE_ROWS};
use crate::device::{DevicePtr, DeviceResult, StagingWriter};
use crate::table::column::{INLINE_BYTES, STRING_BYTES};
use crate::table::size::sampled_view_bytes;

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
fn pointing_to(view: u128, place: u64) -> u128 {
    if view as u32 as usize > INLINE_BYTES { u128::from(view as u64) | u128::from(place) << 64 } else { view }
}

/// One array, with buffers that hold little but its own strings.
pub(super) struct Views {
    views: ScalarBuffer<u128>,
    pub buffers: Vec<Buffer>,
}

impl Views {
    pub fn of(data: &ArrayData) -> Self {
        let (views, buffers) =
            (ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()), &data.buffers()[1..]);
        let held: usize = buffers.iter().map(Buffer::len).sum();
        let wastes = |used: usize| held > used + used / 2;
        if held == 0 || !wastes(sampled_view_bytes(&views)) {
            return Self { views, buffers: buffers.to_vec() };
        }
        let used = views.iter().map(|&view| viewed(buffers, view).len()).sum();
        if !wastes(used) || u32::try_from(used).is_err() {
            return Self { views, buffers: buffers.to_vec() };
        }

        // The buffers hold mostly other rows' bytes, as after a slice or a filter.
        let mut bytes = Vec::with_capacity(used);
        let compacted = views.iter().map(|&view| {
            let offset = bytes.len() as u64;
            bytes.extend_from_slice(viewed(buffers, view));
            pointing_to(view, offset << 32)
        });
        Self { views: compacted.collect(), buffers: vec![bytes.into()] }
    }
}

/// Where the data buffers of one array start in the heap.
struct Starts(Vec<usize>);

impl Starts {
    /// An inline view has text where others have a buffer's index. Clamping that index saves a branch.
    fn offset_of(&self, view: u128) -> usize {
        let (_, buffer, offset) = unpack(view);
        self.0[buffer.min(self.0.len() - 1)] + offset
    }
}

/// What staging finds out about the strings' lengths.
#[derive(Clone, Copy, Default)]
pub(super) struct Lengths {
    pub longest: usize,
    /// The sum of those that are not inline.
    pub viewed: usize,
}

/// The buffers of `arrays` lie end to end at `heap`. Returns the address of the table of pages.
pub(super) fn write_views(
    writer: &mut StagingWriter,
    arrays: &[Views],
    heap: DevicePtr,
) -> DeviceResult<(DevicePtr, Lengths)> {
    let mut heap_bytes = 0;
    let mut starts_of = |array: &Views| {
        let mut starts = vec![heap_bytes];
        for buffer in &array.buffers {
            heap_bytes += buffer.len();
            starts.push(heap_bytes);
        }
        Starts(starts)
    };
    let starts: Vec<Starts> = arrays.iter().map(&mut starts_of).collect();
    let page_rows = arrays.iter().map(|array| array.views.len()).sum::<usize>().min(PAGE_ROWS);
    let (mut packed, mut inlined) = (vec![0; page_rows], vec![0; page_rows * INLINE_BYTES + STRING_BYTES]);

    let (mut longest, mut viewed) = (0, 0);
    let can_pack = |longest: usize| longest >> PACKED_LENGTH_BITS == 0 && heap_bytes >> (32 - PACKED_LENGTH_BITS) == 0;
    let table = write_pages(writer, arrays.iter().map(|array| &array.views[..]), |writer, slices| {
        let (values, mut rows, mut inlined_bytes, mut all_bytes) = (writer.start_section(), 0, 0, 0);
        for &(array, views) in if can_pack(longest) { slices } else { &[] } {
            let (longest_here, bytes) =
                pack(views, &starts[array], &mut packed[rows..], &mut inlined, &mut inlined_bytes);
            (longest, all_bytes, rows) = (longest.max(longest_here), all_bytes + bytes, rows + views.len());
        }
        if can_pack(longest) {
            viewed += all_bytes - inlined_bytes;
            writer.write(bytemuck::cast_slice(&packed[..rows]))?;
            let base = writer.start_section().address();
            writer.write(&inlined[..inlined_bytes])?;
            return Ok(Page { values, base, width: size_of::<u32>() as u64 });
        }
        for &(array, views) in slices {
            writer.write_converted(views, |&view| {
                let (length, ..) = unpack(view);
                longest = longest.max(length);
                viewed += if length > INLINE_BYTES { length } else { 0 };
                pointing_to(view, heap.offset(starts[array].offset_of(view)).address())
            })?;
        }
        Ok(Page { values, base: 0, width: STRING_BYTES as u64 })
    })?;
    Ok((table, Lengths { longest, viewed }))
}

/// Appends the inline strings to the first `end` bytes of `inlined`. Returns the longest length, and the sum of all.
fn pack(views: &[u128], starts: &Starts, packed: &mut [u32], inlined: &mut [u8], end: &mut usize) -> (usize, usize) {
    let (mut next, mut longest, mut sum) = (*end, 0, 0);
    for (slot, &view) in packed.iter_mut().zip(views) {
        let (length, ..) = unpack(view);
        let is_inline = length <= INLINE_BYTES;
        // This writes past the string's end, where the next row overwrites it.
        inlined[next..next + STRING_BYTES].copy_from_slice(&(view >> 32).to_le_bytes());
        *slot = (select_unpredictable(is_inline, next, starts.offset_of(view)) << PACKED_LENGTH_BITS | length) as u32;
        next += select_unpredictable(is_inline, length, 0);
        (longest, sum) = (longest.max(length), sum + length);
    }
    *end = next;
    (longest, sum)
}
