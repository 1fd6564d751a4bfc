//! Gathers view arrays on the host.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, ByteView, GenericByteViewArray, NullBufferBuilder, make_array,
};
use arrow::buffer::Buffer;
use arrow::datatypes::{BinaryViewType, ByteViewType, DataType, StringViewType};
use foldhash::fast::RandomState;

use crate::table::column::INLINE_BYTES;

/// What gathered views point into.
#[derive(Clone, Copy)]
pub enum ViewBuffers {
    /// The input's buffers, as in the output of a sort on the CPU.
    Share,
    /// A copy of the batch's own values, unless that would be larger.
    Compact,
}

/// Arrow's `interleave` for views, except that a buffer which many arrays share is listed once. After a
/// join every array has all of one table's buffers, and Arrow does work for each buffer of each array.
pub fn interleave_views<T: ByteViewType>(arrays: &[&dyn Array], indices: &[(usize, usize)]) -> ArrayRef {
    let arrays: Vec<&GenericByteViewArray<T>> = arrays.iter().map(|array| array.as_byte_view()).collect();
    // In a loop of their own, these cache misses overlap.
    let mut views: Vec<u128> = indices.iter().map(|&(array, row)| arrays[array].views()[row]).collect();
    let (mut buffers, mut slots) = (Vec::new(), HashMap::<_, _, RandomState>::default());
    let mut nulls = NullBufferBuilder::new(indices.len());
    for (view, &(array, row)) in views.iter_mut().zip(indices) {
        let is_valid = arrays[array].is_valid(row);
        nulls.append(is_valid);
        if !is_valid {
            *view = 0;
        } else if *view as u32 as usize > INLINE_BYTES {
            let buffer = &arrays[array].data_buffers()[ByteView::from(*view).buffer_index as usize];
            let slot = *slots.entry((buffer.as_ptr(), buffer.len())).or_insert_with(|| {
                buffers.push(buffer.clone());
                buffers.len() as u32 - 1
            });
            *view = ByteView::from(*view).with_buffer_index(slot).as_u128();
        }
    }
    // SAFETY: each view is empty, or is one of a valid array and points into the same bytes as it did there.
    Arc::new(unsafe { GenericByteViewArray::<T>::new_unchecked(views.into(), buffers, nulls.finish()) })
}

/// Copies the values of all views within `array`, where that takes less memory.
pub fn compact_views(array: ArrayRef) -> ArrayRef {
    compact_data(&array.to_data()).map_or(array, make_array)
}

/// `None` if nothing changes.
fn compact_data(data: &ArrayData) -> Option<ArrayData> {
    fn compact<T: ByteViewType>(data: &ArrayData) -> Option<ArrayData> {
        let array = GenericByteViewArray::<T>::from(data.clone());
        let held: usize = array.data_buffers().iter().map(Buffer::capacity).sum();
        (array.total_buffer_bytes_used() < held).then(|| array.gc().into_data())
    }
    match data.data_type() {
        DataType::Utf8View => return compact::<StringViewType>(data),
        DataType::BinaryView => return compact::<BinaryViewType>(data),
        _ => {}
    }
    let compacted: Vec<_> = data.child_data().iter().map(compact_data).collect();
    compacted.iter().any(Option::is_some).then(|| {
        let children = compacted.into_iter().zip(data.child_data());
        let children = children.map(|(compacted, child)| compacted.unwrap_or_else(|| child.clone()));
        // SAFETY: each child is replaced by an equal array of the same length.
        unsafe { data.clone().into_builder().child_data(children.collect()).build_unchecked() }
    })
}
