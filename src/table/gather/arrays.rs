//! Makes Arrow arrays of downloaded bytes, without a copy where the pinned pool can spare them.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanArray, NullArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::DataType;

use crate::device::HostBuffer;

/// One chunk on the host.
pub struct Downloaded {
    memory: Arc<HostBuffer>,
    shared: bool,
}

impl Downloaded {
    /// Buffers point into the chunk if it is `shared`, and are copies of their own if not.
    pub fn new(memory: HostBuffer, shared: bool) -> Self {
        Self { memory: Arc::new(memory), shared }
    }

    /// The buffer's capacity is its length, so whoever accounts for a batch counts only its own bytes.
    pub fn buffer(&self, start: usize, len: usize) -> Buffer {
        let bytes = &self.memory[start..start + len];
        if !self.shared {
            return Buffer::from_slice_ref(bytes);
        }
        // SAFETY: the owner keeps these bytes alive, and nothing writes to them once they are shared.
        unsafe { Buffer::from_custom_allocation(NonNull::from(bytes).cast(), len, self.memory.clone()) }
    }

    /// Some `rows` of the bitmap that begins at byte `start`.
    pub fn bits(&self, start: usize, rows: &Range<usize>) -> BooleanBuffer {
        let bytes = self.buffer(start + rows.start / 8, rows.end.div_ceil(8) - rows.start / 8);
        BooleanBuffer::new(bytes, rows.start % 8, rows.len())
    }
}

/// What the gather kernels wrote for one leaf of one batch.
pub enum Values {
    Bits(BooleanBuffer),
    Fixed(Buffer),
    Strings { headers: Buffer, bytes: Buffer },
}

impl Values {
    /// `data_type` must be that of the column that the values were gathered from.
    pub fn into_array(self, data_type: &DataType, rows: usize, validity: Option<BooleanBuffer>) -> ArrayRef {
        let nulls = validity.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
        let buffers = match (self, data_type) {
            (Self::Bits(bits), _) => return Arc::new(BooleanArray::new(bits, nulls)),
            (_, DataType::Null) => return Arc::new(NullArray::new(rows)),
            (_, DataType::Struct(_)) => Vec::new(),
            (Self::Fixed(values), _) => vec![values],
            (Self::Strings { headers, bytes }, _) => vec![headers, bytes],
        };
        let builder = ArrayData::builder(data_type.clone()).len(rows).buffers(buffers).nulls(nulls);
        // SAFETY: the kernels copied whole values of valid arrays of this type, and wrote offsets and
        // views that lie within `bytes`. Checking would read every string again; the tests do.
        make_array(unsafe { builder.build_unchecked() })
    }
}
