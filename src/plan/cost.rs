//! Chooses between the GPU and the CPU.

use super::GpuSortOptions;
use crate::device::Gpu;

/// Below these many rows the stock sort is as fast, with a context and without one.
const WARM_MIN_ROWS: usize = 50_000;
const COLD_MIN_ROWS: usize = 6_000_000;

/// What has arrived so far.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub rows: usize,
    pub bytes: usize,
}

pub fn prefers_device(load: Load, options: &GpuSortOptions) -> bool {
    let usual = || if Gpu::opened(options.device).is_some() { WARM_MIN_ROWS } else { COLD_MIN_ROWS };
    load.rows >= options.min_rows.unwrap_or_else(usual)
}

/// Why the whole of an input stays on the CPU.
pub fn decline(load: Load, options: &GpuSortOptions) -> String {
    match options.min_rows {
        Some(least) => format!("{} rows are fewer than gpu_sort.min_rows, which is {least}", load.rows),
        None => format!("{} rows are too few", load.rows),
    }
}
