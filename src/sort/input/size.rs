//! A cheap estimate of the bytes that rows hold.

use std::ops::AddAssign;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, OffsetSizeTrait};
use datafusion::arrow::datatypes::{ByteViewType, DataType};

use crate::sort::column::{INLINE_BYTES, STRING_BYTES};

/// Views are sampled, because their data buffers may hold any amount of other arrays' bytes.
const SAMPLED_VIEWS: usize = 16;

/// The least that a row of a host column counts for, which stands for the work of gathering it.
const HOST_ROW_BYTES: usize = 64;
/// What a round of the sort keeps on the device for each row. Later rounds may need half as much again.
const ROUND_BYTES_PER_ROW: usize = 28;

/// An amount of input.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub rows: usize,
    pub bytes: usize,
}

impl Load {
    pub fn of(columns: &[ArrayRef], rows: usize) -> Self {
        Self { rows, bytes: columns.iter().map(|column| estimate_bytes(column)).sum::<usize>().max(rows) }
    }

    /// About the device memory that a sort of it needs: the columns, and either their pieces or the rounds' buffers.
    pub fn footprint(self) -> usize {
        self.bytes + self.bytes.max(self.rows * ROUND_BYTES_PER_ROW)
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        (self.rows, self.bytes) = (self.rows + other.rows, self.bytes + other.bytes);
    }
}

/// Counts only what the array's own rows use, in a time that does not grow with them.
fn estimate_bytes(array: &dyn Array) -> usize {
    use DataType::*;
    let rows = array.len();
    match array.data_type() {
        Null => 0,
        Boolean => rows.div_ceil(8),
        FixedSizeBinary(_) => array.as_fixed_size_binary().value_data().len(),
        Utf8 => spanned(array.as_string::<i32>().value_offsets()),
        Binary => spanned(array.as_binary::<i32>().value_offsets()),
        LargeUtf8 => spanned(array.as_string::<i64>().value_offsets()),
        LargeBinary => spanned(array.as_binary::<i64>().value_offsets()),
        Utf8View => viewed(array.as_string_view()),
        BinaryView => viewed(array.as_binary_view()),
        Dictionary(..) => rows * size_of::<u32>(),
        Struct(_) => array.as_struct().columns().iter().map(|child| estimate_bytes(child)).sum(),
        List(_) => listed(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
        LargeList(_) => listed(array.as_list::<i64>().value_offsets(), array.as_list::<i64>().values()),
        Map(..) => listed(array.as_map().value_offsets(), array.as_map().entries()),
        FixedSizeList(..) => estimate_bytes(array.as_fixed_size_list().values()).max(rows * HOST_ROW_BYTES),
        other => rows * other.primitive_width().unwrap_or(HOST_ROW_BYTES),
    }
}

fn listed<O: OffsetSizeTrait>(offsets: &[O], items: &dyn Array) -> usize {
    let (rows, first) = (offsets.len() - 1, offsets[0].as_usize());
    estimate_bytes(&items.slice(first, offsets[rows].as_usize() - first)).max(rows * HOST_ROW_BYTES)
}

fn spanned<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
    size_of_val(offsets) + (offsets[offsets.len() - 1] - offsets[0]).as_usize()
}

fn viewed<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    array.len() * STRING_BYTES + if array.data_buffers().is_empty() { 0 } else { sampled_heap_bytes(array.views()) }
}

/// About the bytes of data buffers that `views` point to.
pub(super) fn sampled_heap_bytes(views: &[u128]) -> usize {
    let step = views.len().div_ceil(SAMPLED_VIEWS).max(1);
    let lengths = views.iter().step_by(step).map(|&view| view as u32 as usize);
    step * lengths.filter(|&length| length > INLINE_BYTES).sum::<usize>()
}
