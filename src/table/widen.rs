//! The casts that the device does itself. The launch plan of `kernels/widen.cuh`.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::column::DeviceColumn;
use super::device_table::DeviceTable;
use super::error::{TableResult, invalid};
use super::totals::scale_of;
use crate::algorithm::map_blocks;
use crate::algorithm::tuning::MAP_THREADS;
use crate::device::{DevicePtr, Kernel, Stream};

#[repr(C)]
struct WidenArgs {
    values: DevicePtr,
    out: DevicePtr,
    divisor: f64,
    width: u32,
    is_signed: u32,
    rows: u32,
}

const WIDEN_INTEGERS: Kernel<WidenArgs> = Kernel::new(c"widen_integers", MAP_THREADS);
const WIDEN_FLOATS: Kernel<WidenArgs> = Kernel::new(c"widen_floats", MAP_THREADS);
const INTEGERS_TO_DOUBLES: Kernel<WidenArgs> = Kernel::new(c"integers_to_doubles", MAP_THREADS);

fn kernel_for(from: &DataType, to: &DataType) -> Option<&'static Kernel<WidenArgs>> {
    use DataType::*;
    match (from, to) {
        (Int8 | Int16 | Int32, Int64) | (UInt8 | UInt16 | UInt32, Int64 | UInt64) => Some(&WIDEN_INTEGERS),
        (Float32, Float64) => Some(&WIDEN_FLOATS),
        (Decimal32(..) | Decimal64(..) | Decimal128(..), Float64) => Some(&INTEGERS_TO_DOUBLES),
        (_, Float64) if from.is_integer() => Some(&INTEGERS_TO_DOUBLES),
        _ => None,
    }
}

/// Whether the device does this cast, with the very result of Arrow's.
pub fn can_widen(from: &DataType, to: &DataType) -> bool {
    kernel_for(from, to).is_some()
}

impl DeviceTable {
    /// A table whose one column is this table's first, as `to`. It waits, so that other streams may read the result.
    pub fn widened(self: &Arc<Self>, stream: &Stream, to: &DataType) -> TableResult<Arc<Self>> {
        stream.keep_alive(self);
        let from = self.flat_column(0)?;
        let kernel =
            kernel_for(&from.data_type, to).ok_or_else(|| invalid(format!("the device has no cast to {to}")))?;
        let out = DeviceColumn::undefined(stream, to, self.rows, from.validity.is_some())?;
        if let Some(validity) = &out.validity {
            stream.copy(from.validity_ptr(), validity.ptr(), validity.bytes())?;
        }
        let args = WidenArgs {
            values: from.values.ptr(),
            out: out.values.ptr(),
            divisor: 10f64.powi(scale_of(&from.data_type).into()),
            width: from.storage.stride() as u32,
            is_signed: (!from.data_type.is_unsigned_integer()).into(),
            rows: self.rows as u32,
        };
        // SAFETY: the kernel is for these two types, and both columns have all rows.
        unsafe { stream.launch(kernel, map_blocks(self.rows), &args) }?;
        stream.synchronize()?;
        Ok(Arc::new(Self::without_columns(self.rows, Vec::new()).with_flat_column(0, out)))
    }
}
