//! Merge by rank (`kernels/rank_merge.cuh`), and the two sorts that are built on it.

use super::bitonic::SizeClass;
use super::pairs::{KeyedKernel, RawPairs};
use super::tuning::{MAP_THREADS, MERGE_MAX_FAN_IN, MERGE_SORT_FAN_IN, SPLIT_PIECES};
use super::{Pairs, map_blocks, sort_segments};
use crate::device::{DevicePtr, DeviceResult, Stream};

#[repr(C)]
struct MergeArgs {
    input: RawPairs,
    out: RawPairs,
    offsets: DevicePtr,
    run_length: u32,
    runs: u32,
    fan_in: u32,
    count: u32,
}

const MERGE_BY_RANK: KeyedKernel<MergeArgs> = KeyedKernel::new(c"merge_by_rank_32", c"merge_by_rank_64", MAP_THREADS);

enum Runs {
    OfLength(usize),
    Between { offsets: DevicePtr, runs: usize },
}

/// Merges each `fan_in` neighbouring runs into one.
fn merge_once(stream: &Stream, pairs: &mut Pairs, spare: &mut Pairs, runs: Runs, fan_in: usize) -> DeviceResult<()> {
    let (offsets, run_length, runs) = match runs {
        Runs::OfLength(length) => (DevicePtr::NULL, length, pairs.count.div_ceil(length)),
        Runs::Between { offsets, runs } => (offsets, 0, runs),
    };
    let (input, out) = pairs.moving_to(spare);
    let [run_length, runs, fan_in, count] = [run_length, runs, fan_in, pairs.count].map(|number| number as u32);
    let args = MergeArgs { input, out, offsets, run_length, runs, fan_in, count };
    // SAFETY: both buffers have `count` pairs, and the callers below made offsets that ascend to `count`.
    unsafe { stream.launch(MERGE_BY_RANK.of(pairs), map_blocks(pairs.count), &args) }
}

/// Merges the sorted runs between `offsets`, which ascend from 0 to the number of pairs.
pub fn merge_runs(stream: &Stream, mut pairs: Pairs, mut offsets: Vec<u32>) -> DeviceResult<Pairs> {
    offsets.dedup();
    let mut spare = pairs.spare(stream)?;
    while let runs @ 2.. = offsets.len() - 1 {
        // One pass would move the least data, but each key searches all other runs of its pass.
        let fan_in = if runs <= MERGE_MAX_FAN_IN { runs } else { MERGE_SORT_FAN_IN };
        let on_device = stream.write(&offsets)?;
        merge_once(stream, &mut pairs, &mut spare, Runs::Between { offsets: on_device.ptr(), runs }, fan_in)?;
        offsets = offsets[..runs].iter().step_by(fan_in).chain(&offsets[runs..]).copied().collect();
    }
    Ok(pairs)
}

/// Each warp sorts a run, and merges do the rest. It never waits for the host.
pub(super) fn merge_sort(stream: &Stream, mut pairs: Pairs) -> DeviceResult<Pairs> {
    SizeClass::WARP.sort_stretches(stream, &mut pairs)?;
    let mut spare = pairs.spare(stream)?;
    let mut length = SizeClass::WARP.max_keys();
    while length < pairs.count {
        merge_once(stream, &mut pairs, &mut spare, Runs::OfLength(length), MERGE_SORT_FAN_IN)?;
        length *= MERGE_SORT_FAN_IN;
    }
    Ok(pairs)
}

/// Split and concurrent selection: sorts pieces side by side, then places every key by its rank.
/// `pairs` is not numbered.
pub(super) fn split_and_select(stream: &Stream, mut pairs: Pairs) -> DeviceResult<Pairs> {
    let offsets: Vec<u32> = (0..=SPLIT_PIECES).map(|piece| (piece * pairs.count / SPLIT_PIECES) as u32).collect();
    let on_device = stream.write(&offsets)?;
    // SAFETY: the offsets have one entry more than there are pieces.
    unsafe { sort_segments(stream, &mut pairs, on_device.ptr(), SPLIT_PIECES) }?;
    merge_runs(stream, pairs, offsets)
}
