//! A cheap estimate of the bytes that rows hold.

use datafusion::arrow::array::{Array, AsArray, GenericByteViewArray, OffsetSizeTrait};
use datafusion::arrow::datatypes::{ByteViewType, DataType};

use crate::sort::column::{INLINE_BYTES, STRING_BYTES};

/// Views are sampled, because their data buffers may hold any amount of other arrays' bytes.
const SAMPLED_VIEWS: usize = 16;

/// Counts only what the array's own rows use, in a time that does not grow with them.
pub fn estimate_bytes(array: &dyn Array) -> usize {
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
        other => match other.primitive_width() {
            Some(width) => rows * width,
            // Lists and the like stay on the host. This stands for the work of gathering them.
            None => rows * 64,
        },
    }
}

fn spanned<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
    size_of_val(offsets) + (offsets[offsets.len() - 1] - offsets[0]).as_usize()
}

fn viewed<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    let views = array.views();
    if array.data_buffers().is_empty() {
        return views.len() * STRING_BYTES;
    }
    let step = views.len().div_ceil(SAMPLED_VIEWS).max(1);
    let lengths = views.iter().step_by(step).map(|&view| view as u32 as usize);
    views.len() * STRING_BYTES + step * lengths.filter(|&length| length > INLINE_BYTES).sum::<usize>()
}
