//! The launch plans of `kernels/radix_sort.cuh`.
//!
//! A pass over 32-bit keys moves no more DRAM bytes than it must. The L2 cache limits it, because each tile's run in
//! each bin starts and ends in a partial sector.

use std::ops::Range;

use super::Pairs;
use super::pairs::{KeyedKernel, RawPairs};
use super::tuning::*;
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Stream};

const BINS: usize = 1 << RADIX_BITS;

#[repr(C)]
struct RadixArgs {
    input: RawPairs,
    out: RawPairs,
    segments: DevicePtr,
    tile_segments: DevicePtr,
    histograms: DevicePtr,
    next_tile: DevicePtr,
    look_back: DevicePtr,
    count: u32,
    first_shift: u32,
    passes: u32,
    pass: u32,
}

const HISTOGRAM: KeyedKernel<RadixArgs> = KeyedKernel::new(c"radix_histogram_32", c"radix_histogram_64", MAP_THREADS);
const PASS: KeyedKernel<RadixArgs> = KeyedKernel::new(c"radix_pass_32", c"radix_pass_64", RADIX_THREADS);
const COPY_SEGMENTS: KeyedKernel<RadixArgs> = KeyedKernel::new(c"copy_segments_32", c"copy_segments_64", MAP_THREADS);

/// A list of `TiledSegment`s on the device.
pub(super) struct TiledSegments {
    pub list: DevicePtr,
    pub count: usize,
    pub tiles: usize,
}

/// The passes that `bits` bits take.
pub(super) fn digits_in(bits: u32) -> usize {
    (bits as usize).div_ceil(RADIX_BITS).max(1)
}

impl RadixArgs {
    /// Arguments for one array, and the zeroed counters that they point to.
    fn new(
        stream: &Stream,
        pairs: &Pairs,
        bits: Range<u32>,
        segments: usize,
        tiles: usize,
    ) -> DeviceResult<(Self, DeviceBuffer)> {
        let passes = digits_in(bits.end - bits.start);
        let (histograms, next_tile) = (2 * tiles * BINS, 2 * tiles * BINS + segments * passes * BINS);
        let counters = stream.filled::<u32>(next_tile + passes, 0)?;
        let args = Self {
            input: pairs.input(),
            out: pairs.input(),
            segments: DevicePtr::NULL,
            tile_segments: DevicePtr::NULL,
            histograms: counters.element::<u32>(histograms),
            next_tile: counters.element::<u32>(next_tile),
            look_back: counters.ptr(),
            count: pairs.count as u32,
            first_shift: bits.start,
            passes: passes as u32,
            pass: 0,
        };
        Ok((args, counters))
    }

    fn run_passes(&mut self, stream: &Stream, pairs: &mut Pairs, spare: &mut Pairs, tiles: usize) -> DeviceResult<()> {
        (0..self.passes).try_for_each(|pass| {
            (self.pass, (self.input, self.out)) = (pass, pairs.moving_to(spare));
            // SAFETY: both buffers have the same pairs, and `Self::new` sized the counters for these passes and tiles.
            unsafe { stream.launch(PASS.of(pairs), tiles, self) }
        })
    }
}

pub(super) fn radix_sorted(stream: &Stream, mut pairs: Pairs) -> DeviceResult<Pairs> {
    let mut spare = pairs.spare(stream)?;
    radix_sort(stream, &mut pairs, &mut spare, 0).map(|()| pairs)
}

/// Sorts by the bits of each key from `low_bit` up.
pub(super) fn radix_sort(stream: &Stream, pairs: &mut Pairs, spare: &mut Pairs, low_bit: u32) -> DeviceResult<()> {
    let items = if pairs.key_bytes() == 4 { RADIX_ITEMS_32 } else { RADIX_ITEMS_64 };
    let tiles = pairs.count.div_ceil(RADIX_THREADS * items);
    let (mut args, _counters) = RadixArgs::new(stream, pairs, low_bit..pairs.bits, 1, tiles)?;
    let blocks = pairs.count.div_ceil(MAP_THREADS * HISTOGRAM_ITEMS).min(REDUCE_MAX_BLOCKS);
    // SAFETY: the counters have a histogram for each pass.
    unsafe { stream.launch(HISTOGRAM.of(pairs), blocks, &args) }?;
    args.run_passes(stream, pairs, spare, tiles)
}

/// Sorts each segment in its place. Its keys may differ only in their `low_bits`.
pub(super) fn radix_sort_segments(
    stream: &Stream,
    pairs: &mut Pairs,
    spare: &mut Pairs,
    segments: TiledSegments,
    low_bits: u32,
) -> DeviceResult<()> {
    let TiledSegments { list, count, tiles } = segments;
    let (args, _counters) = RadixArgs::new(stream, pairs, 0..low_bits, count, tiles)?;
    let tile_segments = stream.allocate::<u32>(tiles)?;
    let mut args = RadixArgs { segments: list, tile_segments: tile_segments.ptr(), count: count as u32, ..args };
    // SAFETY: the list's segments lie within `pairs`, and the counters were sized for them and their tiles.
    unsafe { stream.launch(HISTOGRAM.of(pairs), tiles, &args) }?;
    args.run_passes(stream, pairs, spare, tiles)?;
    if args.passes % 2 == 1 {
        (args.input, args.out) = pairs.moving_to(spare);
        // SAFETY: as for the passes.
        unsafe { stream.launch(COPY_SEGMENTS.of(pairs), tiles, &args) }?;
    }
    Ok(())
}
