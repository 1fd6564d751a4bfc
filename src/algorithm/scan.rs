//! The launch plan of `kernels/scan.cuh`.

use super::tuning::{SCAN_ITEMS, SCAN_THREADS};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

#[repr(C)]
struct ScanArgs {
    values: DevicePtr,
    tile_sums: DevicePtr,
    count: u32,
}

const SUM_TILES: Kernel<ScanArgs> = Kernel::new(c"sum_tiles", SCAN_THREADS);
const SCAN_TILES: Kernel<ScanArgs> = Kernel::new(c"scan_tiles", SCAN_THREADS);

pub(super) fn scan_blocks(items: usize) -> usize {
    items.div_ceil(SCAN_THREADS * SCAN_ITEMS)
}

/// Replaces each of `count` u64 values by the sum of those before it.
///
/// # Safety
/// `values` has `count` values.
pub unsafe fn exclusive_scan(stream: &Stream, values: DevicePtr, count: usize) -> DeviceResult<()> {
    let tiles = scan_blocks(count);
    let tile_sums = (tiles > 1).then(|| stream.allocate::<u64>(tiles)).transpose()?;
    let args = ScanArgs { values, tile_sums: (&tile_sums).into(), count: count as u32 };
    if tiles > 1 {
        // SAFETY: `tile_sums` has one value for each tile of `values`.
        unsafe { stream.launch(&SUM_TILES, tiles, &args) }?;
        // SAFETY: as above.
        unsafe { exclusive_scan(stream, args.tile_sums, tiles) }?;
    }
    // SAFETY: as above, and one tile needs no sums.
    unsafe { stream.launch(&SCAN_TILES, tiles, &args) }
}

/// The first half of a scan over values that a kernel computes: `sum_tiles` queues a kernel that
/// writes each tile's sum to the address it is given.
///
/// Returns the sum before each tile, followed by the total, which it also waits for and returns.
pub(super) fn tile_offsets(
    stream: &Stream,
    tiles: usize,
    sum_tiles: impl FnOnce(DevicePtr) -> DeviceResult<()>,
) -> DeviceResult<(DeviceBuffer, u64)> {
    let offsets = stream.filled::<u64>(tiles + 1, 0)?;
    sum_tiles(offsets.ptr())?;
    // SAFETY: `offsets` has that many values.
    unsafe { exclusive_scan(stream, offsets.ptr(), tiles + 1) }?;
    let total = stream.read(offsets.element::<u64>(tiles))?;
    Ok((offsets, total))
}
