//! The data path, in Arrow's terms: batches go up, are ordered and gathered, and come down.
//!
//! Everything here blocks, and is made to be called from several threads at once. The caller
//! supplies the threads.

mod column;
mod error;
mod input;
mod order;
mod output;
#[cfg(all(test, feature = "emulator"))]
mod tests;

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, SchemaRef};

pub use self::error::{SortError, SortResult};
pub use self::input::{Position, estimate_bytes, is_sortable};
use self::input::{Shape, Table};
use self::output::HostColumns;
pub use self::output::{CHUNK_BYTES, SortedRows};
use crate::device::{Stager, Stream, Workspace};

/// What one upload should hold. It is about a millisecond of staging: enough to hide handing it to a
/// thread, and little enough that all threads end together.
pub const GROUP_BYTES: usize = 4 << 20;

/// Consecutive input rows: the schema's columns, and then the keys that were computed from them.
pub type Columns = Vec<ArrayRef>;

#[derive(Clone, Debug)]
pub struct SortKey {
    /// An index into [`Columns`].
    pub column: usize,
    /// Must be [`is_sortable`].
    pub data_type: DataType,
    pub options: SortOptions,
}

/// One stable sort, from its first upload until its order is known.
pub struct DeviceSort {
    workspace: Arc<Workspace>,
    schema: SchemaRef,
    table: Table,
    /// How each column of the schema is put together again.
    shapes: Vec<Shape>,
    host_columns: HostColumns,
}

impl DeviceSort {
    pub fn new(workspace: Arc<Workspace>, schema: SchemaRef, keys: &[SortKey]) -> SortResult<Self> {
        let mut table = Table::with_keys(keys)?;
        let mut host_columns = HostColumns::default();
        let mut shapes = Vec::new();
        for (column, field) in schema.fields().iter().enumerate() {
            let on_device = table.add_payload(column, field.data_type())?;
            shapes.push(on_device.unwrap_or_else(|| Shape::Host(host_columns.add(column))));
        }
        Ok(Self { workspace, schema, table, shapes, host_columns })
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    /// Sends consecutive batches to the device, and returns the bytes that it sent.
    ///
    /// Calls may come in any order: rows that tie end up in the order of their `position`.
    pub fn upload(&self, stager: &mut Stager, position: Position, batches: &[Columns]) -> SortResult<usize> {
        self.host_columns.keep(position, batches);
        self.table.upload(&self.workspace, stager, position, batches)
    }

    /// Sorts all that was uploaded, and keeps the first `limit` rows. Call it once, after every
    /// [`Stager`] has finished.
    pub fn sort(&self, batch_rows: usize, limit: Option<usize>) -> SortResult<SortedRows> {
        let stream = Stream::new(&self.workspace)?;
        let table = self.table.assemble(&stream)?;

        let rows = limit.map_or(table.rows, |limit| limit.min(table.rows));
        let order = order::sort(&stream, &table, rows)?;
        SortedRows::new(stream, self, table, order, rows, batch_rows)
    }
}
