//! The launch plan of `kernels/radix_sort.cuh`.

use std::mem;

use super::reduce_blocks;
use super::tuning::{MAP_THREADS, RADIX_BITS, RADIX_ITEMS_32, RADIX_ITEMS_64, RADIX_THREADS};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

const BINS: usize = 1 << RADIX_BITS;

#[repr(C)]
struct HistogramArgs {
    keys: DevicePtr,
    histograms: DevicePtr,
    count: u32,
    passes: u32,
}

#[repr(C)]
struct RadixPassArgs {
    keys_in: DevicePtr,
    keys_out: DevicePtr,
    values_in: DevicePtr,
    values_out: DevicePtr,
    histogram: DevicePtr,
    next_tile: DevicePtr,
    look_back: DevicePtr,
    count: u32,
    pass: u32,
}

/// The kernels for one width of key.
struct WordSize {
    bytes: usize,
    tile: usize,
    histogram: Kernel<HistogramArgs>,
    pass: Kernel<RadixPassArgs>,
}

impl WordSize {
    /// The narrowest word that holds `bits` bits.
    fn holding(bits: u32) -> Self {
        if bits <= u32::BITS {
            Self {
                bytes: 4,
                tile: RADIX_THREADS * RADIX_ITEMS_32,
                histogram: Kernel::new(c"radix_histogram_32", MAP_THREADS),
                pass: Kernel::new(c"radix_pass_32", RADIX_THREADS),
            }
        } else {
            Self {
                bytes: 8,
                tile: RADIX_THREADS * RADIX_ITEMS_64,
                histogram: Kernel::new(c"radix_histogram_64", MAP_THREADS),
                pass: Kernel::new(c"radix_pass_64", RADIX_THREADS),
            }
        }
    }
}

/// Unsigned keys below `2^bits`, in words of 4 bytes if they fit and else of 8, and their values.
pub struct Pairs {
    pub keys: DeviceBuffer,
    /// u32 values. `None` stands for 0, 1, 2, ...
    pub values: Option<DeviceBuffer>,
    pub count: usize,
    pub bits: u32,
}

impl Pairs {
    /// The contents are undefined.
    pub fn allocate(stream: &Stream, count: usize, bits: u32, with_values: bool) -> DeviceResult<Self> {
        let keys = stream.allocate::<u8>(count * WordSize::holding(bits).bytes)?;
        let values = with_values.then(|| stream.allocate::<u32>(count)).transpose()?;
        Ok(Self { keys, values, count, bits })
    }
}

/// [`Pairs`] as kernels take them. A word is a run's number above `key_bits` bits of key.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Words {
    pub(super) words: DevicePtr,
    pub(super) rows: DevicePtr,
    pub(super) bytes: u32,
    pub(super) key_bits: u32,
}

impl Words {
    pub(super) fn of(pairs: &Pairs) -> Self {
        let bytes = WordSize::holding(pairs.bits).bytes as u32;
        Self { words: pairs.keys.ptr(), rows: (&pairs.values).into(), bytes, key_bits: pairs.bits }
    }
}

pub struct SortedPairs {
    pub keys: DeviceBuffer,
    pub values: DeviceBuffer,
}

/// Sorts by key, keeping the order of equal keys.
pub fn radix_sort(stream: &Stream, pairs: Pairs) -> DeviceResult<SortedPairs> {
    let Pairs { mut keys, mut values, count, bits } = pairs;
    let word = WordSize::holding(bits);
    let passes = (bits as usize).div_ceil(RADIX_BITS).max(1);
    let tiles = count.div_ceil(word.tile);

    // The histograms of all passes, and then their tile counters.
    let counters = stream.filled::<u32>(passes * BINS + passes, 0)?;
    let look_back = stream.filled::<u64>(tiles * BINS, 0)?;
    let args =
        HistogramArgs { keys: keys.ptr(), histograms: counters.ptr(), count: count as u32, passes: passes as u32 };
    stream.launch(&word.histogram, reduce_blocks(count), &args)?;

    let mut spare_keys = stream.allocate::<u8>(count * word.bytes)?;
    let mut sorted_values = stream.allocate::<u32>(count)?;
    for pass in 0..passes {
        if pass > 0 {
            let spare = values.take().map_or_else(|| stream.allocate::<u32>(count), Ok)?;
            values = Some(mem::replace(&mut sorted_values, spare));
        }
        let args = RadixPassArgs {
            keys_in: keys.ptr(),
            keys_out: spare_keys.ptr(),
            values_in: (&values).into(),
            values_out: sorted_values.ptr(),
            histogram: counters.element::<u32>(pass * BINS),
            next_tile: counters.element::<u32>(passes * BINS + pass),
            look_back: look_back.ptr(),
            count: count as u32,
            pass: pass as u32,
        };
        stream.launch(&word.pass, tiles, &args)?;
        mem::swap(&mut keys, &mut spare_keys);
    }
    Ok(SortedPairs { keys, values: sorted_values })
}
