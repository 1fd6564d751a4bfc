//! The launch plan of `kernels/radix_select.cuh`.

use super::scan::{scan_blocks, tile_offsets};
use super::tuning::{MAP_THREADS, SCAN_THREADS, SELECT_BITS};
use super::{Pairs, Words, reduce_blocks};
use crate::device::{DevicePtr, DeviceResult, Kernel, Stream};

#[repr(C)]
struct SelectArgs {
    input: Words,
    out: Words,
    histogram: DevicePtr,
    tile_sums: DevicePtr,
    low: u64,
    high: u64,
    shift: u32,
    count: u32,
}

const SELECT_HISTOGRAM: Kernel<SelectArgs> = Kernel::new(c"select_histogram", MAP_THREADS);
const COUNT_SELECTED: Kernel<SelectArgs> = Kernel::new(c"count_selected", SCAN_THREADS);
const KEEP_SELECTED: Kernel<SelectArgs> = Kernel::new(c"keep_selected", SCAN_THREADS);

/// Keeps the `wanted` smallest keys, all that equal one of them, and perhaps a few more, in their
/// order and with their indices as values. `pairs` is numbered, and has at least `wanted` keys.
pub fn radix_select(stream: &Stream, pairs: &Pairs, wanted: usize) -> DeviceResult<Pairs> {
    let input = Words::of(pairs);
    let mut args = SelectArgs {
        input,
        out: input,
        histogram: DevicePtr::NULL,
        tile_sums: DevicePtr::NULL,
        low: 0,
        high: u64::MAX,
        shift: pairs.bits,
        count: pairs.count as u32,
    };

    // The last wanted key is among the `in_question` from `low` to `high`, and `below` come before them.
    let (mut below, mut in_question) = (0, pairs.count);
    // Sorting a quarter more than is wanted costs less than another pass over all keys.
    while args.shift > 0 && below + in_question > wanted + wanted / 4 {
        let histogram = stream.filled::<u32>(1 << SELECT_BITS, 0)?;
        args.histogram = histogram.ptr();
        args.shift = args.shift.saturating_sub(SELECT_BITS as u32);
        // SAFETY: the histogram has a counter for each value of the digit.
        unsafe { stream.launch(&SELECT_HISTOGRAM, reduce_blocks(pairs.count), &args) }?;
        for count in stream.read_many::<u32>(histogram.ptr(), 1 << SELECT_BITS)? {
            in_question = count as usize;
            if below + in_question >= wanted {
                break;
            }
            below += in_question;
            args.low += 1 << args.shift;
        }
        args.high = args.low + ((1 << args.shift) - 1);
    }

    let tiles = scan_blocks(pairs.count);
    let (_offsets, count) = tile_offsets(stream, tiles, |tile_sums| {
        args.tile_sums = tile_sums;
        // SAFETY: there is a sum for each tile.
        unsafe { stream.launch(&COUNT_SELECTED, tiles, &args) }
    })?;
    let selected = Pairs::allocate(stream, count as usize, pairs.bits, false)?;
    args.out = Words::of(&selected);
    // SAFETY: `selected` has room for the pairs that the last kernel counted.
    unsafe { stream.launch(&KEEP_SELECTED, tiles, &args) }?;
    Ok(selected)
}
