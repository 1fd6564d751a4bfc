//! The launch plan of `kernels/quantiles.cuh`.

use std::slice;
use std::sync::Arc;

use super::definition::Quantile;
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{BitIndex, RawBitIndex, RawWaveletMatrix, WaveletMatrix, bit_width, map_blocks};
use crate::device::{DevicePtr, Kernel, Stream};
use crate::table::column::DeviceColumn;
use crate::table::device_table::DeviceTable;
use crate::table::error::{TableResult, invalid};
use crate::table::key::SortKey;
use crate::table::order::{GroupedOrder, RowOrder, ValidSlots, look_up, rank_rows};

#[derive(Default)]
#[repr(C)]
struct QuantileArgs {
    order: DevicePtr,
    groups: RawBitIndex,
    members: RawBitIndex,
    frames: DevicePtr,
    matrix: RawWaveletMatrix,
    examples: DevicePtr,
    values: DevicePtr,
    out: DevicePtr,
    out_validity: DevicePtr,
    fraction: f64,
    is_median: u32,
    is_float: u32,
    width: u32,
    count: u32,
}

const OF_GROUPS: Kernel<QuantileArgs> = Kernel::new(c"find_quantiles_of_groups", MAP_THREADS);
const OF_PARTITIONS: Kernel<QuantileArgs> = Kernel::new(c"find_quantiles_of_partitions", MAP_THREADS);
const OF_FRAMES: Kernel<QuantileArgs> = Kernel::new(c"find_quantiles_of_frames", MAP_THREADS);

impl Quantile {
    /// A result for each group, whose slots are in the order of `value`.
    ///
    /// # Safety
    /// Both indexes are of this order.
    pub(in crate::table) unsafe fn of_groups(
        self,
        ordered: &GroupedOrder,
        groups: &BitIndex,
        members: &ValidSlots,
        value: usize,
    ) -> TableResult<DeviceColumn> {
        let args = QuantileArgs {
            groups: groups.raw(),
            members: members.raw(),
            count: groups.set_bits as u32,
            ..Default::default()
        };
        // SAFETY: by the caller's contract.
        unsafe { self.launch(&OF_GROUPS, ordered, value, args) }
    }

    /// For each row, that of its whole partition. It sorts the table anew.
    pub(in crate::table) fn of_partitions(
        self,
        stream: &Stream,
        table: &Arc<DeviceTable>,
        partition_by: &[SortKey],
        value: &SortKey,
    ) -> TableResult<DeviceColumn> {
        let keys = [partition_by, slice::from_ref(value)].concat();
        let mut ordered = GroupedOrder::new(stream, RowOrder::new(stream, table, &keys, None, &[])?);
        let members = ordered.valid_slots(Some(value.column))?;
        let args = QuantileArgs {
            groups: ordered.groups(partition_by)?,
            members: members.raw(),
            count: table.rows as u32,
            ..Default::default()
        };
        // SAFETY: both indexes are of this order, which has a slot for each row.
        unsafe { self.launch(&OF_PARTITIONS, &ordered, value.column, args) }
    }

    /// For each row, that of its frame. `value` has nulls last.
    ///
    /// # Safety
    /// `frames` has a segment of slots for each slot of the order.
    pub(in crate::table) unsafe fn of_frames(
        self,
        ordered: &GroupedOrder,
        frames: DevicePtr,
        value: &SortKey,
    ) -> TableResult<DeviceColumn> {
        let (stream, rows) = (ordered.stream, ordered.rows());
        let ranks = rank_rows(stream, ordered.order.table(), value)?;
        // SAFETY: the order has an index for each slot, each row has a rank, and none is above the last.
        let matrix = unsafe {
            let of_slots = look_up(stream, &ranks.of_rows, ordered.order.indices(), rows)?;
            WaveletMatrix::new(stream, of_slots, rows, bit_width(ranks.distinct as u64 - 1).max(1))
        }?;
        let members = ordered.valid_slots(Some(value.column))?;
        let args = QuantileArgs {
            members: members.raw(),
            frames,
            matrix: matrix.raw,
            examples: ranks.examples.ptr(),
            count: rows as u32,
            ..Default::default()
        };
        // SAFETY: by the caller's contract, and the matrix gives only ranks that a slot has.
        unsafe { self.launch(&OF_FRAMES, ordered, value.column, args) }
    }

    /// # Safety
    /// `args` has what the kernel needs to find the rows of `count` results in this order.
    unsafe fn launch(
        self,
        kernel: &Kernel<QuantileArgs>,
        ordered: &GroupedOrder,
        value: usize,
        args: QuantileArgs,
    ) -> TableResult<DeviceColumn> {
        let values = ordered.table().flat_column(value)?;
        if !(self.runs_on_device_for(&values.data_type) && (0.0..=1.0).contains(&self.fraction())) {
            return Err(invalid(format!("the device has no {self:?} of {}", values.data_type)));
        }
        let out = DeviceColumn::undefined(ordered.stream, &values.data_type, args.count as usize, true)?;
        let args = QuantileArgs {
            order: ordered.indices(),
            values: values.values.ptr(),
            out: out.values.ptr(),
            out_validity: out.validity_ptr(),
            fraction: self.fraction(),
            is_median: (self == Self::Median).into(),
            is_float: values.data_type.is_floating().into(),
            width: values.storage.stride() as u32,
            ..args
        };
        // SAFETY: by the caller's contract. The fraction names no rank past the last, and the result has the values' type.
        unsafe { ordered.stream.launch(kernel, map_blocks(args.count as usize), &args) }?;
        Ok(out)
    }
}
