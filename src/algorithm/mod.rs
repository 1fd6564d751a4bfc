//! Launch plans over plain device buffers. Nothing here knows Arrow or DataFusion.

mod bitonic;
mod dispatch;
mod gather;
mod hybrid;
mod merge;
mod pairs;
mod presorted;
mod radix;
mod records;
mod sample;
mod scan;
mod segmented;
mod select;
#[cfg(all(test, feature = "emulator"))]
pub mod testing;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod ties;

pub use bitonic::BITONIC_MAX_KEYS;
pub use dispatch::{Algorithm, sort};
pub use gather::{GatherColumn, gather};
pub use merge::merge_runs;
pub use pairs::{Pairs, Words};
pub use records::{KeyEncoding, Records, gather_records};
pub use scan::exclusive_scan;
pub use segmented::sort_segments;
pub use ties::{Continuation, Mark, Permutation, Ranks, Round, TiedRows};

/// The constants of `kernels/tuning.cuh`.
#[allow(dead_code, reason = "some concern only the kernels")]
pub mod tuning {
    include!(concat!(env!("OUT_DIR"), "/tuning.rs"));
}

/// Kernels count rows in 32 bits, with room to round up to whole tiles.
pub const MAX_ROWS: usize = 1 << 31;

/// The grid of a kernel that calls `for_each_item`.
pub fn map_blocks(items: usize) -> usize {
    items.div_ceil(tuning::MAP_THREADS * tuning::MAP_ITEMS)
}

/// The grid of a kernel that calls `for_each_item_looping`.
pub fn reduce_blocks(items: usize) -> usize {
    map_blocks(items).min(tuning::REDUCE_MAX_BLOCKS)
}

/// The bits that it takes to write `value`.
pub fn bit_width(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
