//! Sorts rows that are all on the host into batches that are all on the host, in one blocking call.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::download::{BatchMap, Download};
use super::threads::Threads;
use super::upload::{UPLOAD_BYTES, Upload};
use crate::device::{Stream, Workspace};
use crate::table::build::{Position, TableBuilder};
use crate::table::error::TableResult;
use crate::table::gather::{Gather, OutputOptions};
use crate::table::key::SortKey;
use crate::table::order::RowOrder;
use crate::table::part::Part;

/// Uploads and downloads are cut into so many, for threads to share...
const TRANSFERS: usize = 8;
/// ...but none smaller than this, or the driver's calls take longer than the copies.
const MIN_TRANSFER_BYTES: usize = 512 << 10;

/// One sort that waits for nothing but the GPU, and leaves nothing there.
pub struct RoundTrip<'a> {
    /// The columns to return. The rows may have further ones, for the keys.
    pub schema: &'a SchemaRef,
    pub keys: &'a [SortKey],
    pub limit: Option<usize>,
    pub output: OutputOptions,
    pub map: Option<BatchMap>,
}

/// The result of a [`RoundTrip`], and what it cost.
#[derive(Default)]
pub struct SortedBatches {
    pub batches: Vec<RecordBatch>,
    pub uploaded_bytes: usize,
    pub downloaded_bytes: usize,
}

impl RoundTrip<'_> {
    /// `part` is not empty.
    pub fn run(self, workspace: &Arc<Workspace>, part: &Part) -> TableResult<SortedBatches> {
        let bytes = part.footprint().div_ceil(2);
        let transfer_bytes = (bytes / TRANSFERS).max(MIN_TRANSFER_BYTES).min(bytes);
        let threads = Threads::shared(workspace.client(), transfer_bytes == bytes);
        let mut sorted = SortedBatches::default();

        let builder = TableBuilder::new(Arc::clone(workspace), self.schema, self.keys)?;
        let mut upload = Upload::new(builder, threads.clone(), transfer_bytes, |batch| Ok(batch.columns().to_vec()));
        let mut pieces = part.joined().into_pieces(bytes.div_ceil(transfer_bytes.min(UPLOAD_BYTES))).enumerate();
        let pushed = pieces.try_for_each(|(row, piece)| {
            upload.push(Position { source: 0, row }, piece.into_batches().collect(), transfer_bytes.min(UPLOAD_BYTES))
        });
        let builder = pushed.and_then(|()| pollster::block_on(upload.finish()));
        sorted.uploaded_bytes = pollster::block_on(upload.close());

        let stream = Stream::new(workspace)?;
        let order = RowOrder::new(&stream, &builder?.finish(&stream)?, self.keys, self.limit, &part.run_bounds())?;
        let output = OutputOptions { chunk_bytes: transfer_bytes.min(self.output.chunk_bytes), ..self.output };
        let gather = Gather::new(stream, Arc::new(order), Arc::clone(self.schema), output)?;

        let mut download = Download::new(gather, threads, self.map);
        pollster::block_on(async {
            let outcome = async {
                while let Some(chunk) = download.next(usize::MAX).await? {
                    sorted.downloaded_bytes += chunk.downloaded_bytes;
                    sorted.batches.extend(chunk.batches);
                }
                Ok(sorted)
            };
            let outcome = outcome.await;
            download.close().await;
            outcome
        })
    }
}
