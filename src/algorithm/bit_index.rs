//! The launch plan of `kernels/bit_index.cuh`.

use super::tuning::MAP_THREADS;
use super::{exclusive_scan, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

/// A [`BitIndex`] as kernels take it. The default is that of a bitmap with all bits set.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RawBitIndex {
    words: DevicePtr,
    before: DevicePtr,
    positions: DevicePtr,
}

#[repr(C)]
struct BitIndexArgs {
    words: DevicePtr,
    before: DevicePtr,
    positions: DevicePtr,
    bits: u32,
}

const COUNT_SET_BITS: Kernel<BitIndexArgs> = Kernel::new(c"count_set_bits", MAP_THREADS);
const LIST_SET_BITS: Kernel<BitIndexArgs> = Kernel::new(c"list_set_bits", MAP_THREADS);

/// A bitmap in which kernels find, in constant time, the set bits before a position and the nth set bit.
pub struct BitIndex {
    words: DeviceBuffer,
    before: DeviceBuffer,
    /// The positions of the set bits, as u32.
    pub positions: DeviceBuffer,
    pub set_bits: usize,
}

impl BitIndex {
    /// Starts with `bits` bits that are all `initial`, and lets `write` queue the kernels that change them.
    ///
    /// # Safety
    /// Those kernels write whole words, with zeros after the last bit. If `initial` is set, there is at least one.
    pub unsafe fn new(
        stream: &Stream,
        bits: usize,
        initial: bool,
        write: impl FnOnce(DevicePtr) -> DeviceResult<()>,
    ) -> DeviceResult<Self> {
        let words = stream.filled::<u32>(bits / 32 + 1, if initial { u8::MAX } else { 0 })?;
        write(words.ptr())?;

        let counts = bits.div_ceil(32) + 1;
        let before = stream.allocate::<u64>(counts)?;
        // SAFETY: `before` has a count for each word, and one more.
        unsafe { count_before_words(stream, words.ptr(), before.ptr(), bits) }?;
        let set_bits = stream.read::<u64>(before.element::<u64>(counts - 1))? as usize;

        let positions = stream.allocate::<u32>(set_bits + 1)?;
        let args =
            BitIndexArgs { words: words.ptr(), before: before.ptr(), positions: positions.ptr(), bits: bits as u32 };
        // SAFETY: `positions` has room for the bits that were counted, and for the end.
        unsafe { stream.launch(&LIST_SET_BITS, map_blocks(bits + 1), &args) }?;
        Ok(Self { words, before, positions, set_bits })
    }

    /// The first set bit from `position` on, which is one of the bits. Without one, the number of bits.
    pub fn next_set(&self, stream: &Stream, position: usize) -> DeviceResult<usize> {
        let word = stream.read::<u32>(self.words.element::<u32>(position / 32))?;
        let before = stream.read::<u64>(self.before.element::<u64>(position / 32))? as usize;
        let rank = before + (word & ((1 << (position % 32)) - 1)).count_ones() as usize;
        Ok(stream.read::<u32>(self.positions.element::<u32>(rank))? as usize)
    }

    pub fn words(&self) -> &DeviceBuffer {
        &self.words
    }

    pub fn raw(&self) -> RawBitIndex {
        RawBitIndex { words: self.words.ptr(), before: self.before.ptr(), positions: self.positions.ptr() }
    }
}

/// # Safety
/// `words` has `bits` bits, with zeros after the last. `before` has a u64 for each word, and one more.
pub(super) unsafe fn count_before_words(
    stream: &Stream,
    words: DevicePtr,
    before: DevicePtr,
    bits: usize,
) -> DeviceResult<()> {
    let counts = bits.div_ceil(32) + 1;
    let args = BitIndexArgs { words, before, positions: DevicePtr::NULL, bits: bits as u32 };
    // SAFETY: by the caller's contract.
    unsafe {
        stream.launch(&COUNT_SET_BITS, map_blocks(counts), &args)?;
        exclusive_scan(stream, before, counts)
    }
}
