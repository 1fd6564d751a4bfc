//! The launch plans of `kernels/bitonic_sort.cuh`.

use super::Pairs;
use super::pairs::{KeyedKernel, RawPairs};
use super::tuning::{BITONIC_ITEMS, BITONIC_THREADS};
use crate::device::{DevicePtr, DeviceResult, Stream};

/// The most keys that one block sorts.
pub const BITONIC_MAX_KEYS: usize = BITONIC_THREADS * BITONIC_ITEMS;

#[repr(C)]
struct BitonicArgs {
    input: RawPairs,
    out: RawPairs,
    segments: DevicePtr,
    count: u32,
    group_bits: u32,
}

const BITONIC_SORT: KeyedKernel<BitonicArgs> =
    KeyedKernel::new(c"bitonic_sort_32", c"bitonic_sort_64", BITONIC_THREADS);

/// The segments that groups of `2^self.0` threads sort: from one thread through a warp to a block.
#[derive(Clone, Copy)]
pub(super) struct SizeClass(pub u32);

impl SizeClass {
    pub const WARP: Self = Self(5);

    pub fn holding(keys: usize) -> Self {
        Self(keys.div_ceil(BITONIC_ITEMS).next_power_of_two().ilog2())
    }

    pub fn max_keys(self) -> usize {
        BITONIC_ITEMS << self.0
    }

    /// Sorts, in place, each of the `count` segments in `list`.
    ///
    /// # Safety
    /// `list` has that many segments, each within `pairs` and no longer than [`Self::max_keys`].
    pub unsafe fn sort_listed(self, stream: &Stream, pairs: &Pairs, list: DevicePtr, count: usize) -> DeviceResult<()> {
        let (input, out) = (pairs.input(), pairs.input());
        let args = BitonicArgs { input, out, segments: list, count: count as u32, group_bits: self.0 };
        // SAFETY: by the caller's contract.
        unsafe { stream.launch(BITONIC_SORT.of(pairs), count.div_ceil(BITONIC_THREADS >> self.0), &args) }
    }

    /// Sorts, in place, each stretch of [`Self::max_keys`] keys.
    pub fn sort_stretches(self, stream: &Stream, pairs: &mut Pairs) -> DeviceResult<()> {
        let (input, out) = (pairs.input(), pairs.output());
        let args = BitonicArgs { input, out, segments: DevicePtr::NULL, count: pairs.count as u32, group_bits: self.0 };
        // SAFETY: the kernel touches the `count` pairs that `pairs` has.
        unsafe { stream.launch(BITONIC_SORT.of(pairs), pairs.count.div_ceil(BITONIC_MAX_KEYS), &args) }
    }
}
