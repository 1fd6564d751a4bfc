//! The launch plan of `kernels/window/distinct.cuh`.

use super::program::{Frame, Window};
use super::slots::Slots;
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{Algorithm, Pairs, RawBitIndex, bit_width, exclusive_scan, map_blocks, sort};
use crate::device::{DevicePtr, Kernel};
use crate::table::column::DeviceColumn;
use crate::table::error::{TableResult, invalid};
use crate::table::key::SortKey;
use crate::table::order::{look_up, rank_rows};
use crate::table::totals::check_overflow;

#[repr(C)]
struct DistinctArgs {
    order: DevicePtr,
    frames: DevicePtr,
    valid: RawBitIndex,
    ranks: DevicePtr,
    slots: DevicePtr,
    values: DevicePtr,
    changes: DevicePtr,
    high_changes: DevicePtr,
    out: DevicePtr,
    out_validity: DevicePtr,
    has_overflowed: DevicePtr,
    rows: u32,
}

const MARK_DISTINCT_VALUES: Kernel<DistinctArgs> = Kernel::new(c"mark_distinct_values", MAP_THREADS);
const WRITE_DISTINCT_TOTALS: Kernel<DistinctArgs> = Kernel::new(c"write_distinct_totals", MAP_THREADS);

/// The sum of each frame's distinct values, or else their count.
pub fn total(
    ordered: &mut Slots,
    window: &Window,
    value: &SortKey,
    frame: Frame,
    is_sum: bool,
) -> TableResult<DeviceColumn> {
    let stream = ordered.stream;
    let rows = ordered.rows();
    let ranks = rank_rows(stream, ordered.order.table(), value)?;
    // SAFETY: the order has an index for each slot, and each row has a rank.
    let keys = unsafe { look_up(stream, &ranks.of_rows, ordered.order.indices(), rows) }?;
    let bits = bit_width(ranks.distinct as u64);
    let slots = Pairs { keys, values: stream.allocate::<u32>(rows)?, numbered: true, count: rows, bits };
    let by_value = sort(stream, slots, Algorithm::Auto)?;

    let totals = ordered.new_column(&window.result_type, is_sum)?;
    let valid = ordered.valid_slots(Some(value.column))?;
    let frames = ordered.frames(window, frame)?;
    let changes = stream.filled::<u64>(rows + 1, 0)?;
    let high_changes = is_sum.then(|| stream.filled::<u64>(rows + 1, 0)).transpose()?;
    let has_overflowed = stream.filled::<u32>(1, 0)?;
    let values = ordered.table().flat_column(value.column)?;
    if totals.storage.stride() != size_of::<u64>() || (is_sum && values.storage != totals.storage) {
        return Err(invalid("distinct values are totalled in 64 bits"));
    }
    let args = DistinctArgs {
        order: ordered.indices(),
        frames,
        valid: valid.raw(),
        ranks: by_value.keys.ptr(),
        slots: by_value.values.ptr(),
        values: if is_sum { values.values.ptr() } else { DevicePtr::NULL },
        changes: changes.ptr(),
        high_changes: high_changes.as_ref().map_or(DevicePtr::NULL, |changes| changes.ptr()),
        has_overflowed: has_overflowed.ptr(),
        out: totals.values.ptr(),
        out_validity: totals.validity_ptr(),
        rows: rows as u32,
    };
    // SAFETY: every buffer has a value for each row or slot, and the changes have one more. A sum has a validity.
    unsafe {
        stream.launch(&MARK_DISTINCT_VALUES, map_blocks(rows), &args)?;
        for changes in [&changes].into_iter().chain(&high_changes) {
            exclusive_scan(stream, changes.ptr(), rows + 1)?;
        }
        stream.launch(&WRITE_DISTINCT_TOTALS, map_blocks(rows), &args)?;
    }
    check_overflow(stream, &has_overflowed).map(|()| totals)
}
