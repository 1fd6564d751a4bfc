//! The sort of an input that fits the device and the memory pool: one trip up and down.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;

use super::limit::PausingInput;
use super::plan::SortPlan;
use crate::device::Workspace;
use crate::exec::error::{ExecResult, caller_error};
use crate::exec::gpu::GpuExecution;
use crate::exec::input::BufferedInput;
use crate::exec::resident::{View, load};
use crate::exec::tasks::joined;
use crate::exec::transfer::{OnDevice, charge_chunks, charge_more_chunks, upload};
use crate::table::{Download, Gather, RowOrder, TableBuilder};

/// Sorted rows that wait on the device.
pub struct InCoreSort {
    download: Download,
    /// The chunks that the pool has granted to be in flight at a time.
    pub in_flight: usize,
    freeing_input: Option<SpawnedTask<()>>,
}

impl InCoreSort {
    /// Uploads `buffered` and the rest of `input`, and orders the rows. `None` if there are none.
    ///
    /// Whatever happens, `buffered` and `input` still have every row, unless `buffered.has_forgotten`.
    pub async fn run(
        gpu: &GpuExecution,
        plan: &SortPlan,
        input: &mut PausingInput,
        buffered: &mut BufferedInput,
    ) -> ExecResult<Option<Self>> {
        let builder = TableBuilder::new(Workspace::open_ended(&gpu.client), plan.payload(), &plan.keys.columns)?;
        let keys = Arc::clone(&plan.keys);
        let with_keys = move |batch: &RecordBatch| keys.append_to(batch).map_err(caller_error);
        let Some(rows) = upload(gpu, builder, with_keys, input, buffered).await? else { return Ok(None) };
        Self::sort(gpu, plan, rows, input.is_paused(), buffered).await.map(Some)
    }

    /// The same for an input that is on the device. Returns its number of rows too.
    pub async fn run_over(
        gpu: &GpuExecution,
        plan: &SortPlan,
        view: &View,
        buffered: &mut BufferedInput,
    ) -> ExecResult<(Option<Self>, usize)> {
        let Some(table) = load(gpu, view, plan.table_request()).await? else { return Ok((None, 0)) };
        let rows = table.rows();
        Ok((Some(Self::sort(gpu, plan, OnDevice::Resident(table), false, buffered).await?), rows))
    }

    async fn sort(
        gpu: &GpuExecution,
        plan: &SortPlan,
        rows: OnDevice,
        are_survivors: bool,
        buffered: &mut BufferedInput,
    ) -> ExecResult<Self> {
        let (keys, limit, options) = (Arc::clone(&plan.keys), plan.limit(), gpu.output_options());
        let (form, client) = (plan.output_form(are_survivors)?, Arc::clone(&gpu.client));
        let sorting = gpu.metrics.sort_time.timer();
        let gather = gpu.threads.run(move || {
            let (stream, table) = rows.finish(&client)?;
            let order = RowOrder::new(&stream, &table, &keys.columns, limit, &[])?;
            Gather::new(stream, Arc::new(order), form.schema, options)
        });
        let gather = gather.await?;
        sorting.done();

        charge_chunks(gpu, &gather, buffered, 1, limit.is_none())?;
        let in_flight = charge_more_chunks(gpu, &gather, buffered, 1);
        Ok(Self { download: Download::new(gather, gpu.threads.clone(), form.map), in_flight, freeing_input: None })
    }

    pub fn order(&self) -> &Arc<RowOrder> {
        self.download.gather().order()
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
            self.in_flight = charge_more_chunks(gpu, self.download.gather(), buffered, self.in_flight);
        }
        Ok(())
    }
}
