//! The result of ordering a table.

use std::sync::Arc;

use super::rounds::refine_by_keys;
use crate::algorithm::{Continuation, Permutation};
use crate::device::{DeviceBuffer, Stream};
use crate::table::device_table::DeviceTable;
use crate::table::error::TableResult;
use crate::table::key::SortKey;

/// The rows of a table in the order of some keys. Rows that tie keep the table's order.
pub struct RowOrder {
    table: Arc<DeviceTable>,
    /// Invariant: the first `rows` values are u32 indices of the table's rows.
    indices: DeviceBuffer,
    rows: usize,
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
        Ok(Self { table: Arc::clone(table), indices: permutation.into_order()?, rows })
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
