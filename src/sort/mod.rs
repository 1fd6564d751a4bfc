//! The data path, in Arrow's terms: batches go up, are ordered and gathered, and come down.
//!
//! Everything here blocks, and is made to be called from several threads at once. The caller
//! supplies the threads, except to [`WholeSort`].

mod column;
mod error;
mod input;
mod order;
mod output;
mod part;
mod whole;

use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::thread::available_parallelism;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, SchemaRef};

pub use self::error::{SortError, SortResult};
pub use self::input::{Load, Position, is_sortable};
use self::input::{Shape, Table};
use self::output::HostColumns;
pub use self::output::{CHUNK_BYTES, SortedRows};
pub use self::part::{Part, Rows};
pub use self::whole::{WholeSort, in_parallel};
use crate::device::{Stager, Stream, Workspace};

/// What one upload should hold. It is about a millisecond of staging: enough to hide handing it to a
/// thread, and little enough that all threads end together.
pub const GROUP_BYTES: usize = 4 << 20;

/// The threads that are worth giving to copies. Sixteen are as fast as the host's memory.
pub fn max_threads() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, NonZero::get));
    CORES.min(16)
}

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

/// The form in which sorted rows are wanted.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub batch_rows: usize,
    /// Only so many first rows.
    pub limit: Option<usize>,
    /// The size of one download.
    pub chunk_bytes: usize,
    /// Whether batches point into their chunk, which lives as long as any of them. If not, they are copies.
    pub share_chunks: bool,
}

impl Delivery {
    pub fn new(batch_rows: usize, limit: Option<usize>) -> Self {
        Self { batch_rows, limit, chunk_bytes: CHUNK_BYTES, share_chunks: true }
    }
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

    /// Whether the sorted rows will still point into the input's arrays.
    pub fn keeps_input(&self) -> bool {
        self.shapes.iter().any(Shape::needs_host)
    }

    /// Sorts all that was uploaded. Call it once, after every [`Stager`] was flushed.
    ///
    /// `presorted` may give the bounds of stretches of rows that are each in order.
    pub fn sort(&self, delivery: Delivery, presorted: &[u32]) -> SortResult<SortedRows> {
        let stream = Stream::new(&self.workspace)?;
        let table = self.table.assemble(&stream)?;

        let rows = delivery.limit.map_or(table.rows, |limit| limit.min(table.rows));
        let order = order::sort(&stream, &table, rows, presorted)?;
        SortedRows::new(stream, self, table, order, rows, delivery)
    }
}
