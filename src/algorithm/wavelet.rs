//! Builds the wavelet matrix of `kernels/quantiles.cuh`.

use std::mem;

use super::bit_index::count_before_words;
use super::sizes::map_blocks;
use super::tuning::MAP_THREADS;
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RawWaveletMatrix {
    words: DevicePtr,
    before: DevicePtr,
    levels: u32,
    stride: u32,
    size: u32,
}

#[repr(C)]
struct WaveletArgs {
    matrix: RawWaveletMatrix,
    ranks: DevicePtr,
    next_ranks: DevicePtr,
    level: u32,
}

const MARK_LEVEL: Kernel<WaveletArgs> = Kernel::new(c"mark_wavelet_level", MAP_THREADS);
const SPLIT_LEVEL: Kernel<WaveletArgs> = Kernel::new(c"split_wavelet_level", MAP_THREADS);

/// Lets kernels find the nth lowest of any consecutive ranks, in a time that does not depend on how many those are.
pub struct WaveletMatrix {
    pub raw: RawWaveletMatrix,
    _memory: [DeviceBuffer; 2],
}

impl WaveletMatrix {
    /// # Safety
    /// `ranks` has `size` u32 of at most `bits` bits.
    pub unsafe fn new(stream: &Stream, mut ranks: DeviceBuffer, size: usize, bits: u32) -> DeviceResult<Self> {
        let stride = size.div_ceil(32) + 1;
        let words = stream.filled::<u32>(bits as usize * stride, 0)?;
        let before = stream.allocate::<u64>(bits as usize * stride)?;
        let matrix = RawWaveletMatrix {
            words: words.ptr(),
            before: before.ptr(),
            levels: bits,
            stride: stride as u32,
            size: size as u32,
        };
        let mut next_ranks = stream.allocate::<u32>(size)?;
        for level in 0..bits {
            let args = WaveletArgs { matrix, ranks: ranks.ptr(), next_ranks: next_ranks.ptr(), level };
            let first = level as usize * stride;
            // SAFETY: both buffers have `size` ranks, and each level has a word and a count more than its bits fill.
            unsafe {
                stream.launch(&MARK_LEVEL, map_blocks(size), &args)?;
                count_before_words(stream, words.element::<u32>(first), before.element::<u64>(first), size)?;
                stream.launch(&SPLIT_LEVEL, map_blocks(size), &args)?;
            }
            mem::swap(&mut ranks, &mut next_ranks);
        }
        Ok(Self { raw: matrix, _memory: [words, before] })
    }
}
