//! Gathers fixed-width values and bitmaps by index.

use super::map_blocks;
use super::tuning::{GATHER_MAX_COLUMNS, MAP_THREADS};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct GatherColumn {
    values: DevicePtr,
    out: DevicePtr,
    width: u32,
}

impl GatherColumn {
    /// `width` must not be 0.
    pub fn fixed(values: DevicePtr, out: DevicePtr, width: usize) -> Self {
        Self { values, out, width: width as u32 }
    }

    /// The output is written in whole 32-bit words.
    pub fn bits(values: DevicePtr, out: DevicePtr) -> Self {
        Self { values, out, width: 0 }
    }
}

#[repr(C)]
struct GatherArgs {
    columns: [GatherColumn; GATHER_MAX_COLUMNS],
    order: DevicePtr,
    column_count: u32,
    rows: u32,
}

#[repr(C)]
struct NumberArgs {
    order: DevicePtr,
    rows: u32,
}

const NUMBER_ROWS: Kernel<NumberArgs> = Kernel::new(c"number_rows", MAP_THREADS);
const GATHER_FIXED: Kernel<GatherArgs> = Kernel::new(c"gather_fixed", MAP_THREADS);

/// Sets `out[i] = values[order[i]]` in each column, for `rows` u32 indices.
///
/// # Safety
/// `order` has `rows` indices, each of a value that every column has. Each `out` has room for `rows` values.
pub unsafe fn gather(stream: &Stream, columns: &[GatherColumn], order: DevicePtr, rows: usize) -> DeviceResult<()> {
    for group in columns.chunks(GATHER_MAX_COLUMNS) {
        let mut args = GatherArgs {
            columns: [GatherColumn::default(); GATHER_MAX_COLUMNS],
            order,
            column_count: group.len() as u32,
            rows: rows as u32,
        };
        args.columns[..group.len()].copy_from_slice(group);
        // SAFETY: by the caller's contract.
        unsafe { stream.launch(&GATHER_FIXED, map_blocks(rows) * group.len(), &args) }?;
    }
    Ok(())
}

/// 0, 1, 2, ... as u32: the order that leaves every row in its place.
pub fn row_numbers(stream: &Stream, rows: usize) -> DeviceResult<DeviceBuffer> {
    let order = stream.allocate::<u32>(rows)?;
    // SAFETY: `order` has a value for each row.
    unsafe { stream.launch(&NUMBER_ROWS, map_blocks(rows), &NumberArgs { order: order.ptr(), rows: rows as u32 }) }?;
    Ok(order)
}
