//! Encodes one field of one row group on the device.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::metrics::Count;
use tokio::sync::Semaphore;

use super::backpressure::WriterMemory;
use super::output::WriteMetrics;
use super::row_group::{Chunk, EncodedColumn};
use crate::device::GpuClient;
use crate::exec::execution::ExecError;
use crate::exec::execution::GpuExecution;
use crate::table::parquet::ColumnEncoder;
use crate::table::{TableError, Threads};

/// Runs the chunks of all columns in the order in which they are asked for, a few at a time.
#[derive(Clone)]
pub struct DeviceColumns {
    client: Arc<GpuClient>,
    threads: Threads,
    turns: Arc<Semaphore>,
    memory: Arc<WriterMemory>,
    downloaded_bytes: Count,
    pages: Count,
    compressed_pages: Count,
    chunks: Count,
}

impl DeviceColumns {
    pub fn new(gpu: &GpuExecution, memory: &Arc<WriterMemory>) -> Self {
        Self {
            client: Arc::clone(&gpu.client),
            threads: gpu.threads.clone(),
            turns: Arc::new(Semaphore::new(gpu.threads.count())),
            memory: Arc::clone(memory),
            downloaded_bytes: gpu.metrics.downloaded_bytes.clone(),
            pages: Count::new(),
            compressed_pages: Count::new(),
            chunks: Count::new(),
        }
    }

    /// The chunk counts as `estimated_bytes` until it is done.
    pub fn spawn(
        &self,
        encoder: &Arc<ColumnEncoder>,
        rows: Range<usize>,
        estimated_bytes: usize,
    ) -> SpawnedTask<Result<EncodedColumn>> {
        let Self { client, threads, turns, memory, downloaded_bytes, pages, compressed_pages, chunks } = self.clone();
        let encoder = Arc::clone(encoder);
        let reservation = memory.reservation();
        memory.record(&reservation, estimated_bytes);
        SpawnedTask::spawn(async move {
            let _turn = turns.acquire().await;
            let chunk = threads.run(move || encoder.encode(&client, rows)).await;
            let chunk = chunk.map_err(|error| DataFusionError::External(Box::new(error)))?;
            memory.record(&reservation, chunk.bytes.len());
            downloaded_bytes.add(chunk.downloaded_bytes);
            pages.add(chunk.page_count);
            compressed_pages.add(chunk.compressed_on_device);
            chunks.add(1);
            Ok(EncodedColumn { has_nan: chunk.has_nan, chunks: vec![Chunk::Device(chunk)], _memory: reservation })
        })
    }

    /// Only the pages of a write that has succeeded count.
    pub fn report(&self, metrics: &WriteMetrics) {
        metrics.gpu_pages.add(self.pages.value());
        metrics.gpu_compressed_pages.add(self.compressed_pages.value());
        metrics.gpu_chunks.add(self.chunks.value());
    }
}

/// Tells the device's errors, which have come through a file's task, from those of the store.
pub fn cause_of(error: DataFusionError) -> ExecError {
    match error {
        DataFusionError::External(error) => match error.downcast::<TableError>() {
            Ok(of_device) => (*of_device).into(),
            Err(other) => DataFusionError::External(other).into(),
        },
        other => other.into(),
    }
}
