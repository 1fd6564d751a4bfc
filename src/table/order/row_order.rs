//! The result of ordering a table.

use std::ops::Range;
use std::sync::Arc;

use super::rounds::{look_up, refine_by_keys};
use crate::algorithm::{BitIndex, Continuation, Permutation, row_numbers};
use crate::device::{DeviceBuffer, DeviceResult, Stream};
use crate::table::device_table::DeviceTable;
use crate::table::error::TableResult;
use crate::table::key::SortKey;

/// The rows of a table in the order of some keys. Rows that tie keep the table's order.
pub struct RowOrder {
    table: Arc<DeviceTable>,
    /// Invariant: the first `rows` values are u32 indices of the table's rows.
    indices: DeviceBuffer,
    rows: usize,
    /// Whether the indices are known to be 0, 1, 2, ... for all rows.
    is_unsorted: bool,
}

impl RowOrder {
    /// Orders `table`, or finds only its first `limit` rows. The memory comes from the stream's workspace.
    ///
    /// `presorted` may give the bounds of stretches of rows that are each in order already.
    pub fn new(
        stream: &Stream,
        table: &Arc<DeviceTable>,
        keys: &[SortKey],
        limit: Option<usize>,
        presorted: &[u32],
    ) -> TableResult<Self> {
        let rows = limit.map_or(table.rows, |limit| limit.min(table.rows));
        let mut permutation = Permutation::new(stream, table.rows, rows, presorted);
        refine_by_keys(stream, &mut permutation, table, keys, Continuation::None)?;
        Ok(Self { table: Arc::clone(table), indices: permutation.into_order()?, rows, is_unsorted: false })
    }

    /// All rows, as they stand in the table.
    pub fn unsorted(stream: &Stream, table: &Arc<DeviceTable>) -> TableResult<Self> {
        let indices = row_numbers(stream, table.rows)?;
        Ok(Self { table: Arc::clone(table), indices, rows: table.rows, is_unsorted: true })
    }

    /// The rows of the slots whose bits are set.
    ///
    /// # Safety
    /// `slots` has a bit for each row of this order. Both were made on `stream`, or it keeps them alive.
    pub unsafe fn only(&self, stream: &Stream, slots: &BitIndex) -> DeviceResult<Self> {
        // SAFETY: by the caller's contract.
        unsafe { self.at_slots(stream, &slots.positions, slots.set_bits) }
    }

    /// # Safety
    /// `slots` has `rows` slots of this order, as u32. Both were made on `stream`, or it keeps them alive.
    pub unsafe fn at_slots(&self, stream: &Stream, slots: &DeviceBuffer, rows: usize) -> DeviceResult<Self> {
        // SAFETY: by the caller's contract.
        let indices = unsafe { look_up(stream, &self.indices, slots, rows) }?;
        Ok(Self { table: Arc::clone(&self.table), indices, rows, is_unsorted: false })
    }

    /// Consecutive slots. This order was made on `stream`, or is complete and the stream keeps it alive.
    ///
    /// # Panics
    /// If it lacks some of them.
    pub fn slice(&self, stream: &Stream, slots: Range<usize>) -> DeviceResult<Self> {
        assert!(slots.end <= self.rows, "the slots must be of this order");
        let indices = stream.allocate::<u32>(slots.len())?;
        stream.copy(self.indices.element::<u32>(slots.start), indices.ptr(), indices.bytes())?;
        Ok(Self { table: Arc::clone(&self.table), indices, rows: slots.len(), is_unsorted: false })
    }

    /// Goes over to a table with further columns.
    ///
    /// # Panics
    /// If it has another number of rows.
    pub fn set_table(&mut self, extended: Arc<DeviceTable>) {
        assert_eq!(extended.rows, self.table.rows, "the indices must stay within the table");
        self.table = extended;
    }

    pub fn is_unsorted(&self) -> bool {
        self.is_unsorted
    }

    pub fn table(&self) -> &Arc<DeviceTable> {
        &self.table
    }

    pub fn indices(&self) -> &DeviceBuffer {
        &self.indices
    }

    pub fn rows(&self) -> usize {
        self.rows
    }
}
