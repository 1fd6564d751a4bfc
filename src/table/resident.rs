//! The columns of an immutable table, each of which goes up on first use and stays until its memory is needed.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::build::{Position, TableBuilder};
use super::device_table::DeviceTable;
use super::error::TableResult;
use super::layout::Columns;
use super::transfer::{Threads, UPLOAD_BYTES, Upload};
use crate::device::{Cached, GpuClient, Stream, Workspace};

/// Where a query wants a column to be gathered.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    /// Unless its type or its values are for the host.
    Device,
    Host,
}

/// The address of a GPU, a column, and a side.
type Place = (usize, usize, Side);

pub struct ResidentColumns {
    schema: SchemaRef,
    /// What one thread uploads in one go. No batch is empty.
    groups: Vec<Arc<[RecordBatch]>>,
    /// Each table has the one column.
    tables: Mutex<HashMap<Place, Arc<Cached<DeviceTable>>>>,
}

/// One query's means to upload, and the bytes that it has sent.
pub struct Uploader<'a> {
    pub client: &'a Arc<GpuClient>,
    pub threads: &'a Threads,
    /// For each thread.
    pub pinned_bytes: usize,
    pub uploaded_bytes: usize,
}

/// Threads share a table in about so many groups...
const GROUPS: usize = 256;
/// ...of batches that have at most so many rows.
const MAX_BATCH_ROWS: usize = 1 << 16;

impl ResidentColumns {
    pub fn new(schema: SchemaRef, batches: &[RecordBatch]) -> Self {
        let slices = batches.iter().flat_map(|batch| {
            let (rows, starts) = (batch.num_rows(), (0..batch.num_rows()).step_by(MAX_BATCH_ROWS));
            starts.map(move |start| {
                if rows <= MAX_BATCH_ROWS {
                    batch.clone()
                } else {
                    batch.slice(start, MAX_BATCH_ROWS.min(rows - start))
                }
            })
        });
        let mut slices = slices.collect::<Vec<_>>().into_iter();
        let per_group = slices.len().div_ceil(GROUPS).max(1);
        let groups = (0..slices.len().div_ceil(per_group)).map(|_| slices.by_ref().take(per_group).collect());
        Self { schema, groups: groups.collect(), tables: Mutex::default() }
    }

    /// A table whose column 0 is this one. There is at least one row.
    pub async fn column(
        &self,
        uploader: &mut Uploader<'_>,
        column: usize,
        side: Side,
    ) -> TableResult<Arc<DeviceTable>> {
        let gpu = uploader.client.gpu();
        let place = (ptr::from_ref(gpu).addr(), column, side);
        let cached = Arc::clone(self.tables.lock().entry(place).or_insert_with(|| gpu.cache.add()));
        if let Some(table) = cached.get() {
            return Ok(table);
        }
        // Two queries may upload a column side by side. If one waited for the other, a stalled consumer could stop both.
        let builder = TableBuilder::new(Workspace::open_ended(uploader.client), &self.schema.project(&[column])?, &[])?;
        let builder = builder.keeping_on_host((side == Side::Host).then_some(0));
        Ok(cached.put(self.upload(uploader, builder, move |batch| Ok(vec![Arc::clone(batch.column(column))])).await?))
    }

    /// A table of what `to_columns` makes of each batch. Its host columns have the same arrays' bounds as all others.
    pub async fn upload(
        &self,
        uploader: &mut Uploader<'_>,
        builder: TableBuilder,
        to_columns: impl Fn(&RecordBatch) -> TableResult<Columns> + Send + Sync + 'static,
    ) -> TableResult<Arc<DeviceTable>> {
        let mut upload = Upload::new(builder, uploader.threads.clone(), uploader.pinned_bytes, to_columns);
        // With a greater size, the upload would cut the batches.
        let mut push = |(row, group)| upload.push(Position { source: 0, row }, Arc::clone(group), UPLOAD_BYTES);
        let builder = match self.groups.iter().enumerate().try_for_each(&mut push) {
            Ok(()) => upload.finish().await,
            Err(error) => Err(error),
        };
        uploader.uploaded_bytes += upload.close().await;
        let builder = builder?;
        uploader.threads.run(move || builder.finish(&Stream::new(builder.workspace())?)).await
    }

    /// The device memory of a column, on all GPUs.
    pub fn device_bytes(&self, column: usize) -> usize {
        let tables = self.tables.lock();
        let of_column = tables.iter().filter(|((_, other, side), _)| *other == column && *side == Side::Device);
        let on_device = |table: &DeviceTable| if table.host_columns.is_empty() { table.device_bytes() } else { 0 };
        of_column.filter_map(|(_, cached)| cached.inspect(on_device)).sum()
    }
}
