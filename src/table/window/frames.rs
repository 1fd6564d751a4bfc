//! The launch plan of `kernels/window/frames.cuh`.

use arrow::datatypes::i256;

use super::program::{Bound, Frame, RangeOffset};
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{RawBitIndex, map_blocks, within_reach};
use crate::device::{DeviceBuffer, DevicePtr, Kernel, Stream};
use crate::table::column::fixed_width;
use crate::table::device_table::DeviceTable;
use crate::table::error::{TableResult, invalid};
use crate::table::key::SortKey;
use crate::table::order::RowOrder;
use crate::table::totals::limbs;

#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum BoundUnit {
    #[default]
    Unbounded,
    Rows,
    Groups,
    Range,
}

#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum NumberKind {
    #[default]
    Unsigned,
    Signed,
    Float,
}

#[derive(Default)]
#[repr(C)]
struct FrameBound {
    steps: i64,
    origins: DevicePtr,
    offset: [u32; 8],
    unit: BoundUnit,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RangeKey {
    values: DevicePtr,
    validity: DevicePtr,
    width: u32,
    kind: NumberKind,
    descending: u32,
    nulls_first: u32,
    merges_zeros: u32,
}

#[repr(C)]
struct FrameArgs {
    order: DevicePtr,
    partitions: RawBitIndex,
    peers: RawBitIndex,
    start: FrameBound,
    end: FrameBound,
    key: RangeKey,
    frames: DevicePtr,
    rows: u32,
}

const FIND_FRAMES: Kernel<FrameArgs> = Kernel::new(c"find_frames", MAP_THREADS);

/// Each slot's frame, as a pair of u32.
///
/// # Safety
/// The indexes are boundaries of `order`, which the stream keeps alive. Only rows need no `peers`.
pub unsafe fn find_frames(
    stream: &Stream,
    order: &RowOrder,
    partitions: RawBitIndex,
    peers: RawBitIndex,
    order_by: &[SortKey],
    frame: Frame,
) -> TableResult<DeviceBuffer> {
    let (table, rows) = (order.table(), order.rows());
    let has_range = [frame.start, frame.end].iter().any(|bound| matches!(bound, Bound::Range(_)));
    let key = if has_range { RangeKey::new(table, order_by)? } else { RangeKey::default() };
    let (start, end) = (FrameBound::new(table, key, frame.start)?, FrameBound::new(table, key, frame.end)?);
    let frames = stream.allocate::<[u32; 2]>(rows)?;
    let args = FrameArgs {
        order: order.indices().ptr(),
        partitions,
        peers,
        start,
        end,
        key,
        frames: frames.ptr(),
        rows: rows as u32,
    };
    // SAFETY: by the caller's contract. The key and the origins are columns of the table, of one width.
    unsafe { stream.launch(&FIND_FRAMES, map_blocks(rows), &args) }?;
    Ok(frames)
}

impl RangeKey {
    fn new(table: &DeviceTable, order_by: &[SortKey]) -> TableResult<Self> {
        let [key] = order_by else { return Err(invalid("a RANGE offset needs exactly one key")) };
        let column = table.flat_column(key.column)?;
        Ok(Self {
            values: column.values.ptr(),
            validity: column.validity_ptr(),
            width: fixed_width(&column.data_type)? as u32,
            kind: match &column.data_type {
                float if float.is_floating() => NumberKind::Float,
                unsigned if unsigned.is_unsigned_integer() => NumberKind::Unsigned,
                _ => NumberKind::Signed,
            },
            descending: key.options.descending.into(),
            nulls_first: key.options.nulls_first.into(),
            merges_zeros: key.merges_zeros.into(),
        })
    }
}

impl FrameBound {
    fn new(table: &DeviceTable, key: RangeKey, bound: Bound) -> TableResult<Self> {
        let stepping = |unit, steps| Self { unit, steps: within_reach(steps), ..Self::default() };
        let range = |origins, offset| Self { unit: BoundUnit::Range, origins, offset: limbs(offset), steps: 0 };
        Ok(match bound {
            Bound::Unbounded => Self::default(),
            Bound::Rows(steps) => stepping(BoundUnit::Rows, steps),
            Bound::Groups(steps) => stepping(BoundUnit::Groups, steps),
            Bound::Range(RangeOffset::Integer(offset)) => range(key.values, offset),
            Bound::Range(RangeOffset::Float(offset)) => {
                let bits = if key.width == 4 { (offset as f32).to_bits().into() } else { offset.to_bits() };
                range(key.values, i256::from_i128(bits.into()))
            }
            Bound::Range(RangeOffset::Computed(column)) => match table.flat_column(column)? {
                bounds if bounds.storage.stride() == key.width as usize => range(bounds.values.ptr(), i256::ZERO),
                _ => return Err(invalid("RANGE bounds must have their key's width")),
            },
        })
    }
}
