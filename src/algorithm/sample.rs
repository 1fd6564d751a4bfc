//! Sample sort (`kernels/sample_sort.cuh`): splitters cut the keys into ranges that sort apart.

use std::iter;

use super::pairs::{KeyedKernel, RawPairs};
use super::radix::radix_sorted;
use super::tuning::{MAP_THREADS, SAMPLE_MAX_RANGES, SAMPLES_PER_RANGE};
use super::{BITONIC_MAX_KEYS, GatherColumn, Pairs, bit_width, gather, map_blocks, reduce_blocks, sort_segments};
use crate::device::{DevicePtr, DeviceResult, Stream};

#[repr(C)]
struct SplitArgs {
    keys: DevicePtr,
    sample: RawPairs,
    ranges: DevicePtr,
    sizes: DevicePtr,
    count: u32,
    range_count: u32,
    samples: u32,
}

const DRAW_SAMPLE: KeyedKernel<SplitArgs> = KeyedKernel::new(c"draw_sample_32", c"draw_sample_64", MAP_THREADS);
const FIND_RANGES: KeyedKernel<SplitArgs> = KeyedKernel::new(c"find_ranges_32", c"find_ranges_64", MAP_THREADS);

type Sort = fn(&Stream, Pairs) -> DeviceResult<Pairs>;

/// Groups the pairs into `range_count` ranges of about equal size, and returns them with their
/// offsets. No key is greater than one in a later range, and each range keeps the input's order.
///
/// `pairs` is neither empty nor numbered, and `range_count` is at most [`SAMPLE_MAX_RANGES`].
pub(super) fn split_into_ranges(
    stream: &Stream,
    pairs: &Pairs,
    range_count: usize,
    sort_sample: Sort,
) -> DeviceResult<(Pairs, Vec<u32>)> {
    let samples = pairs.count.min(range_count * SAMPLES_PER_RANGE);
    let mut sample = Pairs::allocate(stream, samples, pairs.bits, false)?;
    let ranges = Pairs::allocate(stream, pairs.count, bit_width(range_count as u64 - 1).max(1), true)?;
    let sizes = stream.filled::<u32>(range_count, 0)?;
    let mut args = SplitArgs {
        keys: pairs.keys.ptr(),
        sample: sample.output(),
        ranges: ranges.keys.ptr(),
        sizes: sizes.ptr(),
        count: pairs.count as u32,
        range_count: range_count as u32,
        samples: samples as u32,
    };
    // SAFETY: `sample` has room for `samples` pairs.
    unsafe { stream.launch(DRAW_SAMPLE.of(pairs), map_blocks(samples), &args) }?;
    let sample = sort_sample(stream, sample)?;
    args.sample = sample.input();
    // SAFETY: `ranges` has a key for each pair, and `sizes` a counter for each range.
    unsafe { stream.launch(FIND_RANGES.of(pairs), reduce_blocks(pairs.count), &args) }?;

    let order = radix_sorted(stream, ranges)?.values;
    let grouped = pairs.spare(stream)?;
    let keys = GatherColumn::fixed(pairs.keys.ptr(), grouped.keys.ptr(), pairs.key_bytes());
    let values = GatherColumn::fixed(pairs.values.ptr(), grouped.values.ptr(), size_of::<u32>());
    // SAFETY: `order` is a permutation of the pairs, and `grouped` has as many.
    unsafe { gather(stream, &[keys, values], order.ptr(), pairs.count) }?;

    let ends = stream.read_many::<u32>(sizes.ptr(), range_count)?.into_iter().scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    Ok((grouped, iter::once(0).chain(ends).collect()))
}

pub(super) fn sample_sort(stream: &Stream, pairs: Pairs, sort_sample: Sort) -> DeviceResult<Pairs> {
    // Ranges of half a block's capacity nearly all fit in one.
    let range_count = pairs.count.div_ceil(BITONIC_MAX_KEYS / 2).min(SAMPLE_MAX_RANGES);
    let (mut grouped, offsets) = split_into_ranges(stream, &pairs, range_count, sort_sample)?;
    drop(pairs);
    let offsets = stream.write(&offsets)?;
    // SAFETY: there is one offset more than there are ranges.
    unsafe { sort_segments(stream, &mut grouped, offsets.ptr(), range_count) }?;
    Ok(grouped)
}
