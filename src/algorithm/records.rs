//! The launch plans of `kernels/records.cuh`.

use super::pairs::KeyedKernel;
use super::tuning::MAP_THREADS;
use super::{Pairs, map_blocks};
use crate::device::{ALIGNMENT, DevicePtr, DeviceResult, Kernel, Stream};

#[repr(C)]
struct FlipArgs {
    keys: DevicePtr,
    when_clear: u64,
    when_set: u64,
    count: u32,
}

#[repr(C)]
struct GatherRecordsArgs {
    records: DevicePtr,
    out: DevicePtr,
    indices: DevicePtr,
    bad_index: DevicePtr,
    units: u64,
    record_units: u32,
    unit_bytes: u32,
    record_count: u32,
}

const FLIP_KEYS: KeyedKernel<FlipArgs> = KeyedKernel::new(c"flip_keys_32", c"flip_keys_64", MAP_THREADS);
const GATHER_RECORDS: Kernel<GatherRecordsArgs> = Kernel::new(c"gather_records", MAP_THREADS);

/// How a key's bits are to be read. The sorts take unsigned keys, so the others are mapped to those.
#[derive(Clone, Copy, Debug)]
pub enum KeyEncoding {
    Unsigned,
    Signed,
    /// In IEEE total order.
    Float,
}

impl KeyEncoding {
    /// Turns keys that fill their words into unsigned ones of the same order.
    pub fn encode(self, stream: &Stream, pairs: &Pairs) -> DeviceResult<()> {
        self.flip(stream, pairs, |of_positive, of_negative| (of_positive, of_negative))
    }

    pub fn decode(self, stream: &Stream, pairs: &Pairs) -> DeviceResult<()> {
        self.flip(stream, pairs, |of_positive, of_negative| (of_negative, of_positive))
    }

    fn flip(self, stream: &Stream, pairs: &Pairs, by_top_bit: fn(u64, u64) -> (u64, u64)) -> DeviceResult<()> {
        let sign = 1 << (pairs.bits - 1);
        let (when_clear, when_set) = match self {
            Self::Unsigned => return Ok(()),
            Self::Signed => (sign, sign),
            Self::Float => by_top_bit(sign, u64::MAX),
        };
        let args = FlipArgs { keys: pairs.keys.ptr(), when_clear, when_set, count: pairs.count as u32 };
        // SAFETY: the kernel touches the `count` keys that `pairs` has.
        unsafe { stream.launch(FLIP_KEYS.of(pairs), map_blocks(pairs.count), &args) }
    }
}

/// An array of values of any one size.
#[derive(Clone, Copy)]
pub struct Records {
    pub start: DevicePtr,
    pub count: usize,
    pub bytes_each: usize,
}

/// Sets `out[i] = records[indices[i]]`, and waits. Returns false if an index was out of range.
///
/// # Safety
/// `records` and `out` are device memory with records of one size, and `indices` has a u32 for each of `out`.
pub unsafe fn gather_records(
    stream: &Stream,
    records: Records,
    indices: DevicePtr,
    out: Records,
) -> DeviceResult<bool> {
    let alignments = records.start.address() | out.start.address() | (records.bytes_each | ALIGNMENT) as u64;
    let unit_bytes = 1 << alignments.trailing_zeros();
    let record_units = records.bytes_each / unit_bytes;
    let bad_index = stream.filled::<u32>(1, 0)?;
    let args = GatherRecordsArgs {
        records: records.start,
        out: out.start,
        indices,
        bad_index: bad_index.ptr(),
        units: (out.count * record_units) as u64,
        record_units: record_units as u32,
        unit_bytes: unit_bytes as u32,
        record_count: records.count as u32,
    };
    // SAFETY: by the caller's contract. The kernel checks each index.
    unsafe { stream.launch(&GATHER_RECORDS, map_blocks(out.count * record_units), &args) }?;
    Ok(stream.read::<u32>(bad_index.ptr())? == 0)
}
