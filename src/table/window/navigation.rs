//! The launch plan of `kernels/window/navigation.cuh`.

use arrow::datatypes::DataType;

use super::program::{Frame, Window};
use super::slots::Slots;
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{RawBitIndex, map_blocks, within_reach};
use crate::device::{DevicePtr, Kernel};
use crate::table::column::DeviceColumn;
use crate::table::error::TableResult;

#[repr(C)]
struct NavigationArgs {
    order: DevicePtr,
    candidates: RawBitIndex,
    partitions: RawBitIndex,
    frames: DevicePtr,
    sources: DevicePtr,
    steps: i64,
    rows: u32,
}

const FIND_SHIFTED_ROWS: Kernel<NavigationArgs> = Kernel::new(c"find_shifted_rows", MAP_THREADS);
const FIND_NTH_ROWS: Kernel<NavigationArgs> = Kernel::new(c"find_nth_rows", MAP_THREADS);

/// The rows that lie `steps` from the current one, or from an end of its `frame` if there is one. They are fit to be
/// [`Sources`](crate::table::take::Sources).
pub fn find_sources(
    ordered: &mut Slots,
    window: &Window,
    counted: Option<usize>,
    steps: i64,
    frame: Option<Frame>,
) -> TableResult<DeviceColumn> {
    let sources = ordered.new_column(&DataType::UInt32, false)?;
    let candidates = ordered.valid_slots(counted)?;
    let args = NavigationArgs {
        order: ordered.indices(),
        candidates: candidates.raw(),
        partitions: ordered.partitions(window)?,
        frames: frame.map_or(Ok(DevicePtr::NULL), |frame| ordered.frames(window, frame))?,
        sources: sources.values.ptr(),
        steps: within_reach(steps),
        rows: ordered.rows() as u32,
    };
    let kernel = if frame.is_some() { &FIND_NTH_ROWS } else { &FIND_SHIFTED_ROWS };
    // SAFETY: the indexes and the frames are of this order, and `sources` has a u32 for each row.
    unsafe { ordered.stream.launch(kernel, map_blocks(ordered.rows()), &args) }?;
    Ok(sources)
}
