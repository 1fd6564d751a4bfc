//! Fetches the rows of an order chunk by chunk, within what the memory pool grants.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};

use super::output::Output;
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::memory::Charge;
use crate::exec::runtime::{Batches, batches_of};
use crate::table::{CHUNK_BYTES, Download, Gather, OutputOptions, RowOrder};

/// All rows of an order, or a consecutive share of them.
pub struct Chunks {
    gpu: GpuExecution,
    download: Download,
    /// How many chunks may be on their way at a time.
    in_flight: usize,
}

impl Chunks {
    /// `charge` is resized to cover the chunks in flight, and must be kept for as long as the result.
    pub async fn open(
        gpu: &GpuExecution,
        order: &Arc<RowOrder>,
        output: &Output,
        charge: &mut Charge,
    ) -> ExecResult<Self> {
        Ok(Self::open_shares(gpu, order, output, 1, charge).await?.remove(0))
    }

    /// As [`Self::open`], for `shares` consumers. The first has a chunk, if there is any row.
    pub async fn open_shares(
        gpu: &GpuExecution,
        order: &Arc<RowOrder>,
        output: &Output,
        shares: usize,
        charge: &mut Charge,
    ) -> ExecResult<Vec<Self>> {
        let planning = gpu.metrics.download_time.timer();
        let order = Arc::clone(order);
        let columns = Arc::clone(&output.columns);
        let options = OutputOptions { min_chunks: shares, ..gpu.output_options() };
        let gather = gpu.with_stream(move |stream| Gather::new(stream, order, columns, options)).await?;
        planning.done();

        let least = shares.min(gather.chunk_count()) * gather.largest_chunk_bytes();
        charge.try_resize(least.max(charge.bytes())).map_err(ExecError::PoolExhausted)?;
        let in_flight = charge_useful_chunks(gpu, &gather, shares, charge) / shares;
        let downloads = Download::in_shares(gather, gpu.threads.clone(), output.batch_map(), shares);
        Ok(downloads.into_iter().map(|download| Self { gpu: gpu.clone(), download, in_flight }).collect())
    }

    /// Asks the pool again for more chunks in flight, after memory has been freed.
    pub fn widen(all: &mut [Self], charge: &mut Charge) {
        let Some(first) = all.first() else { return };
        let charged = first.in_flight * all.len();
        let in_flight = charge_useful_chunks(&first.gpu, first.download.gather(), charged, charge) / all.len();
        all.iter_mut().for_each(|share| share.in_flight = in_flight);
    }

    /// Starts to fetch, without waiting.
    pub fn start(&mut self) {
        self.download.start(self.in_flight);
    }

    /// The batches of the next chunk.
    pub async fn next(&mut self) -> ExecResult<Option<Vec<RecordBatch>>> {
        let _timer = self.gpu.metrics.download_time.timer();
        let Some(chunk) = self.download.next(self.in_flight).await? else { return Ok(None) };
        self.gpu.metrics.downloaded_bytes.add(chunk.downloaded_bytes);
        Ok(Some(chunk.batches))
    }

    /// All that is left. After an error, no thread holds device memory.
    pub async fn collect(mut self) -> ExecResult<Vec<RecordBatch>> {
        let mut all = Vec::new();
        let outcome = loop {
            match self.next().await {
                Ok(Some(batches)) => all.extend(batches),
                end => break end,
            }
        };
        self.close().await;
        outcome.map(|_| all)
    }

    /// All that is left, for a consumer that has had rows already. So a fault ends the query.
    pub fn into_batches(self) -> Batches {
        let step = async |mut chunks: Self| match chunks.next().await {
            Ok(batches) => Ok(batches.map(|batches| (batches_of(batches), chunks))),
            Err(fault) => Err(fault.into_query_error(chunks.gpu.node_name)),
        };
        stream::try_unfold(self, step).try_flatten().boxed()
    }

    /// Returns once no thread holds device memory.
    pub async fn close(self) {
        self.download.close().await;
    }
}

/// Charges as many chunks as are useful and the pool grants, and no fewer than the `charged` ones. Returns their number.
fn charge_useful_chunks(gpu: &GpuExecution, gather: &Gather, charged: usize, charge: &mut Charge) -> usize {
    let threads = gpu.threads.count();
    let chunk_bytes = gather.largest_chunk_bytes();
    // Chunks of wide rows are large. Together they stay a small share of the output.
    let within_budget = (threads * CHUNK_BYTES / chunk_bytes.max(1)).max(gather.chunk_count() / 4);
    let useful = within_budget.clamp(2, threads).min(gather.chunk_count());
    (charged..=useful).rev().find(|chunks| charge.try_resize(chunks * chunk_bytes).is_ok()).unwrap_or(charged)
}
