//! The sizes of grids, inputs and keys.

use super::tuning;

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

/// `steps` from some row, or as many as leave any table. The kernels can add to that without overflow.
pub fn within_reach(steps: i64) -> i64 {
    steps.clamp(-2 * MAX_ROWS as i64, 2 * MAX_ROWS as i64)
}
