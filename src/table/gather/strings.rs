//! The launch plan of the string kernels of `kernels/gather.cuh`.

use std::ops::Range;

use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{GatherColumn, exclusive_scan, gather, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};
use crate::table::column::Headers;

#[repr(C)]
struct GatherStringsArgs {
    strings: DevicePtr,
    order: DevicePtr,
    offsets: DevicePtr,
    out: DevicePtr,
    rows: u32,
    batch_rows: u32,
    header_width: Headers,
}

const LENGTHS: Kernel<GatherStringsArgs> = Kernel::new(c"gather_string_lengths", MAP_THREADS);
const HEADERS: Kernel<GatherStringsArgs> = Kernel::new(c"gather_string_headers", MAP_THREADS);
const BYTES: Kernel<GatherStringsArgs> = Kernel::new(c"gather_string_bytes", MAP_THREADS);

/// A string column, and where each output row's bytes start in the whole output.
pub struct SortedStrings {
    pub headers: Headers,
    strings: DevicePtr,
    order: DevicePtr,
    offsets: DeviceBuffer,
}

impl SortedStrings {
    /// # Safety
    /// `order` has `rows` indices into `strings`, and both outlive the result and its work.
    pub unsafe fn new(
        stream: &Stream,
        strings: DevicePtr,
        headers: Headers,
        order: DevicePtr,
        rows: usize,
    ) -> DeviceResult<Self> {
        let sorted = Self { headers, strings, order, offsets: stream.allocate::<u64>(rows + 1)? };
        // SAFETY: by the caller's contract, and `offsets` has a value more than there are rows.
        unsafe { stream.launch(&LENGTHS, map_blocks(rows + 1), &sorted.args(&(0..rows), 0, DevicePtr::NULL)) }?;
        // SAFETY: as above.
        unsafe { exclusive_scan(stream, sorted.offsets.ptr(), rows + 1) }?;
        Ok(sorted)
    }

    /// The bytes that come before each of `count` output rows, given as u32 on the device.
    ///
    /// # Safety
    /// `rows` has `count` values, none above the number of output rows.
    pub unsafe fn offsets_at(&self, stream: &Stream, rows: DevicePtr, count: usize) -> DeviceResult<Vec<u64>> {
        let out = stream.allocate::<u64>(count)?;
        // SAFETY: by the caller's contract, and `out` has `count` values.
        unsafe {
            gather(stream, &[GatherColumn::fixed(self.offsets.ptr(), out.ptr(), size_of::<u64>())], rows, count)
        }?;
        stream.read_many(out.ptr(), count)
    }

    /// Writes the offsets or views of `rows`, cut into batches of `batch_rows`.
    ///
    /// # Safety
    /// `rows` are output rows, and `out` has room for their headers.
    pub unsafe fn gather_headers(
        &self,
        stream: &Stream,
        rows: &Range<usize>,
        batch_rows: usize,
        out: DevicePtr,
    ) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { stream.launch(&HEADERS, map_blocks(rows.len()), &self.args(rows, batch_rows, out)) }
    }

    /// Writes the `bytes` bytes of `rows`, and zeros up to the next multiple of 8.
    ///
    /// # Safety
    /// `rows` are output rows that have `bytes` bytes, and `out` has room for those and the zeros.
    pub unsafe fn gather_bytes(
        &self,
        stream: &Stream,
        rows: &Range<usize>,
        bytes: usize,
        out: DevicePtr,
    ) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { stream.launch(&BYTES, map_blocks(bytes.div_ceil(8)), &self.args(rows, 0, out)) }
    }

    fn args(&self, rows: &Range<usize>, batch_rows: usize, out: DevicePtr) -> GatherStringsArgs {
        GatherStringsArgs {
            strings: self.strings,
            order: self.order.offset(rows.start * size_of::<u32>()),
            offsets: self.offsets.element::<u64>(rows.start),
            out,
            rows: rows.len() as u32,
            batch_rows: batch_rows as u32,
            header_width: self.headers,
        }
    }
}
