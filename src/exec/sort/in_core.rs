//! The sort of an input that fits the device and the memory pool: one trip up and down.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;

use super::limit::PausingInput;
use super::plan::SortPlan;
use crate::device::{Stream, Workspace};
use crate::exec::error::{ExecError, ExecResult, caller_error};
use crate::exec::gpu::GpuExecution;
use crate::exec::input::{BufferedInput, Group};
use crate::exec::tasks::joined;
use crate::table::{CHUNK_BYTES, Download, Gather, RowOrder, TableBuilder, Upload};

/// Sorted rows that wait on the device.
pub struct InCoreSort {
    download: Download,
    chunk_bytes: usize,
    /// The chunks that the pool has granted to be in flight at a time.
    in_flight: usize,
    freeing_input: Option<SpawnedTask<()>>,
}

impl InCoreSort {
    /// Uploads `buffered` and the rest of `input`, and orders the rows. `None` if there are none.
    ///
    /// Whatever happens, `buffered` and `input` still have every row.
    pub async fn run(
        gpu: &GpuExecution,
        plan: &SortPlan,
        input: &mut PausingInput,
        buffered: &mut BufferedInput,
    ) -> ExecResult<Option<Self>> {
        buffered.try_charge()?;
        let Some(builder) = upload(gpu, plan, input, buffered).await? else { return Ok(None) };

        let (keys, limit, options) = (Arc::clone(&plan.keys), plan.limit(), gpu.output_options());
        let form = plan.output_form(input.is_paused())?;
        let sorting = gpu.metrics.sort_time.timer();
        let gather = gpu.threads.run(move || {
            let stream = Stream::new(builder.workspace())?;
            let order = RowOrder::new(&stream, &builder.finish(&stream)?, &keys.columns, limit, &[])?;
            Gather::new(stream, Arc::new(order), form.schema, options)
        });
        let gather = gather.await?;
        sorting.done();

        // The stock sort spills what takes over half of the pool, and its consumers may count on that.
        if gather.table().keeps_input() && gpu.can_spill() && limit.is_none() {
            let to_spare = buffered.memory.saturating_sub(buffered.working.bytes());
            gpu.account.charge().try_resize(to_spare).map_err(ExecError::PoolExhausted)?;
        }
        let chunk_bytes = gather.largest_chunk_bytes();
        buffered.working.try_resize(chunk_bytes.max(buffered.working.bytes())).map_err(ExecError::PoolExhausted)?;
        let download = Download::new(gather, gpu.threads.clone(), form.map);
        let mut sort = Self { download, chunk_bytes, in_flight: 1, freeing_input: None };
        sort.charge_more_chunks(gpu, buffered);
        Ok(Some(sort))
    }

    /// Lets as many chunks be in flight as are useful and the pool grants.
    fn charge_more_chunks(&mut self, gpu: &GpuExecution, buffered: &mut BufferedInput) {
        // Chunks of wide rows are large. Together they stay a small share of the output.
        let (threads, chunks) = (gpu.threads.count(), self.download.gather().chunk_count());
        let useful = (threads * CHUNK_BYTES / self.chunk_bytes.max(1)).max(chunks / 4).clamp(2, threads).min(chunks);
        let is_granted = |&chunks: &usize| buffered.working.try_resize(chunks * self.chunk_bytes).is_ok();
        self.in_flight = (self.in_flight..=useful).rev().find(is_granted).unwrap_or(self.in_flight);
    }

    pub async fn next(&mut self, gpu: &GpuExecution) -> ExecResult<Option<Vec<RecordBatch>>> {
        let chunk = self.download.next(self.in_flight).await?;
        Ok(chunk.map(|chunk| {
            gpu.metrics.downloaded_bytes.add(chunk.downloaded_bytes);
            chunk.batches
        }))
    }

    /// Once a row has been returned a fault is an error anyway, so the input is needed only for its host columns.
    pub async fn free_input(&mut self, gpu: &GpuExecution, buffered: &mut BufferedInput) -> Result<()> {
        if !self.download.gather().table().keeps_input() {
            self.freeing_input = Some(buffered.free_groups());
        }
        // Under a bounded pool, the consumer may need that memory for its first batch.
        if let Some(freeing) = self.freeing_input.take_if(|_| !gpu.account.is_unbounded()) {
            joined(freeing).await?;
            self.charge_more_chunks(gpu, buffered);
        }
        Ok(())
    }
}

/// Returns the builder that has all rows, unless there are none. After an error its device memory is free.
async fn upload(
    gpu: &GpuExecution,
    plan: &SortPlan,
    input: &mut PausingInput,
    buffered: &mut BufferedInput,
) -> ExecResult<Option<Arc<TableBuilder>>> {
    let _timer = gpu.metrics.upload_time.timer();
    let builder = TableBuilder::new(Workspace::open_ended(&gpu.client), plan.payload(), &plan.keys.columns)?;
    let keys = Arc::clone(&plan.keys);
    let with_keys = move |batch: &RecordBatch| keys.append_to(batch).map_err(caller_error);
    let mut upload = Upload::new(builder, gpu.threads.clone(), gpu.transfer_bytes(), with_keys);

    let feed = async {
        let mut push =
            |group: &Group| upload.push(group.position(), Arc::clone(&group.batches), group.size.uploaded_bytes);
        buffered.groups.iter().try_for_each(&mut push)?;
        while let Some(group) = input.next().await? {
            let pushed = push(&group);
            buffered.push(group);
            pushed.and(TableBuilder::check_row_count(buffered.size.rows))?;
            buffered.try_charge()?;
        }
        Ok::<_, ExecError>(upload.finish().await?)
    };
    let builder = feed.await;
    gpu.metrics.uploaded_bytes.add(upload.close().await);
    Ok(Some(builder?).filter(|_| buffered.size.rows > 0))
}
