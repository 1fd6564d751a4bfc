//! Takes rows that are all on the host through the device and back, in one blocking call.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::download::{BatchMap, Download};
use super::threads::Threads;
use super::upload::{UPLOAD_BYTES, Upload};
use crate::device::{Stream, Workspace};
use crate::table::build::{Position, TableBuilder};
use crate::table::device_table::DeviceTable;
use crate::table::error::TableResult;
use crate::table::gather::{Gather, OutputOptions};
use crate::table::key::SortKey;
use crate::table::layout::Columns;
use crate::table::order::RowOrder;
use crate::table::part::{Part, RowQueue};

/// Uploads and downloads are cut into so many, for threads to share...
const TRANSFERS: usize = 8;
/// ...but none smaller than this, or the driver's calls take longer than the copies.
const MIN_TRANSFER_BYTES: usize = 512 << 10;

/// One pass that waits for nothing but the GPU, and leaves nothing there.
pub struct RoundTrip<'a> {
    /// The columns to return. The table may have further ones, for the keys.
    pub schema: &'a SchemaRef,
    pub output: OutputOptions,
    pub map: Option<BatchMap>,
}

/// The result of a [`RoundTrip`], and what it cost.
#[derive(Default)]
pub struct Returned {
    pub batches: Vec<RecordBatch>,
    pub uploaded_bytes: usize,
    pub downloaded_bytes: usize,
}

impl RoundTrip<'_> {
    /// `part` is not empty.
    pub fn sort(
        self,
        workspace: &Arc<Workspace>,
        part: &Part,
        keys: &[SortKey],
        limit: Option<usize>,
    ) -> TableResult<Returned> {
        let builder = TableBuilder::new(Arc::clone(workspace), self.schema, keys)?;
        let order = |stream: &_, table: &_| RowOrder::new(stream, table, keys, limit, &part.run_bounds());
        self.run(builder, part.joined(), |batch| Ok(batch.columns().to_vec()), order)
    }

    /// Makes a table of `rows`, which are not empty, and returns the rows that `arrange` chooses.
    pub fn run(
        self,
        builder: TableBuilder,
        rows: RowQueue,
        to_columns: impl Fn(&RecordBatch) -> TableResult<Columns> + Send + Sync + 'static,
        arrange: impl FnOnce(&Stream, &Arc<DeviceTable>) -> TableResult<RowOrder>,
    ) -> TableResult<Returned> {
        let workspace = &Arc::clone(builder.workspace());
        let bytes = rows.footprint().div_ceil(2);
        let transfer_bytes = (bytes / TRANSFERS).max(MIN_TRANSFER_BYTES).min(bytes);
        let threads = Threads::shared(workspace.client(), transfer_bytes == bytes);
        let mut returned = Returned::default();

        let mut upload = Upload::new(builder, threads.clone(), transfer_bytes, to_columns);
        let mut pieces = rows.into_pieces(bytes.div_ceil(transfer_bytes.min(UPLOAD_BYTES))).enumerate();
        let pushed = pieces.try_for_each(|(row, piece)| {
            upload.push(Position { source: 0, row }, piece.into_batches().collect(), transfer_bytes.min(UPLOAD_BYTES))
        });
        let builder = pushed.and_then(|()| pollster::block_on(upload.finish()));
        returned.uploaded_bytes = pollster::block_on(upload.close());

        let stream = Stream::new(workspace)?;
        let order = arrange(&stream, &builder?.finish(&stream)?)?;
        let output = OutputOptions { chunk_bytes: transfer_bytes.min(self.output.chunk_bytes), ..self.output };
        let gather = Gather::new(stream, Arc::new(order), Arc::clone(self.schema), output)?;

        let mut download = Download::new(gather, threads, self.map);
        pollster::block_on(async {
            let outcome = async {
                while let Some(chunk) = download.next(usize::MAX).await? {
                    returned.downloaded_bytes += chunk.downloaded_bytes;
                    returned.batches.extend(chunk.batches);
                }
                Ok(returned)
            };
            let outcome = outcome.await;
            download.close().await;
            outcome
        })
    }
}
