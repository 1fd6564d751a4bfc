//! A finished table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;

use super::column::DeviceColumn;
use super::layout::Layout;
use super::size::ArraySize;
use crate::device::DeviceBuffer;

/// Immutable columns, most of them on the device. Any number of threads and queries may use it at once.
///
/// A stream that reads it must [keep it alive](crate::device::Stream::keep_alive).
pub struct DeviceTable {
    pub(super) rows: usize,
    pub(super) layout: Layout,
    /// By leaf. The leaves of a host column are missing, unless they are keys.
    pub(super) leaves: BTreeMap<usize, DeviceColumn>,
    /// For each leaf that holds ranks, what they stand for.
    pub(super) dictionaries: BTreeMap<usize, DeviceDictionary>,
    /// By column.
    pub(super) host_columns: BTreeMap<usize, HostColumn>,
    /// The row at which each array of a host column starts.
    pub(super) host_starts: Vec<usize>,
    /// What the leaves' strings point into.
    pub(super) _heaps: Vec<DeviceBuffer>,
}

impl DeviceTable {
    /// Whether the table still points into the arrays that it was built from.
    pub fn keeps_input(&self) -> bool {
        !self.host_columns.is_empty()
            || self
                .layout
                .shapes
                .values()
                .any(|shape| shape.leaves().iter().any(|leaf| self.dictionaries.contains_key(leaf)))
    }
}

/// A column that is gathered on the host, by the indices that come down.
pub struct HostColumn {
    pub arrays: Vec<ArrayRef>,
    pub size: ArraySize,
}

/// The values of a dictionary column. Equal values have one rank, whichever batches they came from.
pub struct DeviceDictionary {
    pub values: DictionaryValues,
    /// The same values on the device, as the one column of a table.
    pub table: Arc<DeviceTable>,
    /// The order that the ranks follow.
    pub ranked_by: SortOptions,
    /// By rank, the id of a value that has it, as a u32.
    pub examples: DeviceBuffer,
    pub distinct: usize,
}

/// The value arrays of one column, end to end. A value's *id* is its index there.
#[derive(Clone, Default)]
pub struct DictionaryValues {
    /// The first array is a single null, for null keys to point at.
    pub arrays: Vec<ArrayRef>,
    /// The id of each array's first value.
    pub starts: Vec<usize>,
}

impl DictionaryValues {
    pub const NULL_ID: u32 = 0;

    pub fn len(&self) -> usize {
        self.starts.last().zip(self.arrays.last()).map_or(0, |(start, array)| start + array.len())
    }

    pub fn push(&mut self, array: ArrayRef) -> usize {
        let start = self.len();
        self.starts.push(start);
        self.arrays.push(array);
        start
    }
}
