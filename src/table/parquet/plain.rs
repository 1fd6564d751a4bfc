//! The launch plan of `kernels/parquet/plain.cuh`.

use std::iter;
use std::ops::Range;

use super::physical::{Physical, Widening};
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{GatherColumn, exclusive_scan, gather, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, HostBuffer, Kernel, Stream};
use crate::table::column::{DeviceColumn, STRING_BYTES};

/// A string is encoded as its length in so many bytes, and then its own.
pub const LENGTH_BYTES: usize = 4;

/// [`PlainValues`] as kernels take them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawPlainValues {
    values: DevicePtr,
    offsets: DevicePtr,
    width: u32,
    count: u32,
}

#[repr(C)]
struct ConvertArgs {
    input: DevicePtr,
    rows: DevicePtr,
    out: DevicePtr,
    count: u32,
    in_width: u32,
    out_width: u32,
    widening: Widening,
}

#[repr(C)]
struct MeasureStringsArgs {
    strings: DevicePtr,
    sizes: DevicePtr,
    count: u32,
}

#[repr(C)]
struct WriteStringsArgs {
    strings: RawPlainValues,
    out: DevicePtr,
    begin: u64,
    end: u64,
}

const CONVERT: Kernel<ConvertArgs> = Kernel::new(c"convert_to_physical", MAP_THREADS);
const MEASURE_STRINGS: Kernel<MeasureStringsArgs> = Kernel::new(c"measure_plain_strings", MAP_THREADS);
const WRITE_STRINGS: Kernel<WriteStringsArgs> = Kernel::new(c"write_plain_strings", MAP_THREADS);

/// Values in Parquet's physical type, without nulls. Strings still point into their table.
pub struct PlainValues {
    values: DeviceBuffer,
    offsets: Option<DeviceBuffer>,
    /// `None` for strings.
    pub width: Option<usize>,
    pub count: usize,
    /// The size of their PLAIN encoding.
    pub bytes: usize,
}

impl PlainValues {
    /// # Safety
    /// `rows` has `count` indices into `column`, whose table the stream keeps alive. `physical` is of its type.
    pub unsafe fn gather(
        stream: &Stream,
        column: &DeviceColumn,
        physical: Physical,
        rows: &DeviceBuffer,
        count: usize,
    ) -> DeviceResult<Self> {
        let (Physical { width, widening, .. }, in_width) = (physical, column.storage.stride());
        let Some(out_width) = width.filter(|&width| width != in_width || widening == Widening::Reverse) else {
            // SAFETY: by the caller's contract.
            return unsafe { Self::copy(stream, &column.values, width, rows, count) };
        };
        let values = stream.allocate::<u8>(count * out_width)?;
        let args = ConvertArgs {
            input: column.values.ptr(),
            rows: rows.ptr(),
            out: values.ptr(),
            count: count as u32,
            in_width: in_width as u32,
            out_width: out_width as u32,
            widening,
        };
        // SAFETY: by the caller's contract, and `values` has room for the converted values.
        unsafe { stream.launch(&CONVERT, map_blocks(count), &args) }?;
        Ok(Self { values, offsets: None, width, count, bytes: count * out_width })
    }

    /// # Safety
    /// `indices` has `count` u32 indices of these values.
    pub unsafe fn take(&self, stream: &Stream, indices: &DeviceBuffer, count: usize) -> DeviceResult<Self> {
        // SAFETY: by the caller's contract.
        unsafe { Self::copy(stream, &self.values, self.width, indices, count) }
    }

    /// # Safety
    /// `indices` has `count` u32 indices of the values in `from`, which have that `width`.
    unsafe fn copy(
        stream: &Stream,
        from: &DeviceBuffer,
        width: Option<usize>,
        indices: &DeviceBuffer,
        count: usize,
    ) -> DeviceResult<Self> {
        let stride = width.unwrap_or(STRING_BYTES);
        let values = stream.allocate::<u8>(count * stride)?;
        // SAFETY: by the caller's contract, and `values` has room for `count` values.
        unsafe { gather(stream, &[GatherColumn::fixed(from.ptr(), values.ptr(), stride)], indices.ptr(), count) }?;
        if width.is_some() {
            return Ok(Self { values, offsets: None, width, count, bytes: count * stride });
        }

        let offsets = stream.allocate::<u64>(count + 1)?;
        let args = MeasureStringsArgs { strings: values.ptr(), sizes: offsets.ptr(), count: count as u32 };
        // SAFETY: `offsets` has a value more than there are strings.
        unsafe {
            stream.launch(&MEASURE_STRINGS, map_blocks(count + 1), &args)?;
            exclusive_scan(stream, offsets.ptr(), count + 1)?;
        }
        let bytes = stream.read::<u64>(offsets.element::<u64>(count))? as usize;
        Ok(Self { values, offsets: Some(offsets), width, count, bytes })
    }

    pub fn raw(&self) -> RawPlainValues {
        let (values, offsets) = (self.values.ptr(), (&self.offsets).into());
        RawPlainValues { values, offsets, width: self.width.unwrap_or(0) as u32, count: self.count as u32 }
    }

    /// A part of the encoding, which is cut short where that ends.
    pub fn encode(&self, stream: &Stream, part: Range<usize>) -> DeviceResult<EncodedPart> {
        let part = part.start.min(self.bytes)..part.end.min(self.bytes);
        if self.width.is_some() {
            return Ok(EncodedPart { start: self.values.ptr().offset(part.start), bytes: part.len(), _memory: None });
        }
        let words = part.len().div_ceil(size_of::<u64>());
        let out = stream.allocate::<u64>(words)?;
        let args =
            WriteStringsArgs { strings: self.raw(), out: out.ptr(), begin: part.start as u64, end: part.end as u64 };
        // SAFETY: the part is within the encoding, and `out` has room for it in whole words.
        unsafe { stream.launch(&WRITE_STRINGS, map_blocks(words), &args) }?;
        Ok(EncodedPart { start: out.ptr(), bytes: part.len(), _memory: Some(out) })
    }

    pub fn download(&self, stream: &Stream, part: Range<usize>) -> DeviceResult<HostBuffer> {
        let part = self.encode(stream, part)?;
        stream.read_pinned(part.start, part.bytes)
    }
}

/// Bytes on the device. They last as long as this and the values that it is of.
pub struct EncodedPart {
    pub start: DevicePtr,
    pub bytes: usize,
    _memory: Option<DeviceBuffer>,
}

/// The whole values in a PLAIN encoding. Those without a `width` are strings.
pub fn split_values(mut encoded: &[u8], width: Option<usize>) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let length = match width {
            Some(width) => width,
            None => u32::from_le_bytes(encoded.split_off(..LENGTH_BYTES)?.try_into().ok()?) as usize,
        };
        encoded.split_off(..length)
    })
}
