//! One trip of a whole input up to the device and down, and what that charges to the memory pool.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use super::error::{ExecError, ExecResult};
use super::gpu::GpuExecution;
use super::input::{BufferedInput, Group, Source};
use crate::device::{GpuClient, Stream, Workspace};
use crate::table::{CHUNK_BYTES, Columns, DeviceTable, Gather, TableBuilder, TableResult, Upload};

/// An operator's input, once nothing more has to go up.
pub enum OnDevice {
    Uploaded(Arc<TableBuilder>),
    Resident(Arc<DeviceTable>),
}

impl OnDevice {
    /// The table, and a stream for the work on it. It blocks.
    pub fn finish(self, client: &Arc<GpuClient>) -> TableResult<(Stream, Arc<DeviceTable>)> {
        match self {
            Self::Uploaded(builder) => {
                let stream = Stream::new(builder.workspace())?;
                builder.finish(&stream).map(|table| (stream, table))
            }
            Self::Resident(table) => {
                let stream = Stream::new(&Workspace::open_ended(client))?;
                stream.keep_alive(&table);
                Ok((stream, table))
            }
        }
    }
}

/// Uploads `buffered` and the rest of `input`, and returns all rows, unless there are none.
///
/// Whatever happens, `buffered` and `input` still have every row, unless `buffered.has_forgotten`. After an error
/// the device memory is free.
pub async fn upload(
    gpu: &GpuExecution,
    builder: TableBuilder,
    to_columns: impl Fn(&RecordBatch) -> TableResult<Columns> + Send + Sync + 'static,
    input: &mut impl Source,
    buffered: &mut BufferedInput,
) -> ExecResult<Option<OnDevice>> {
    buffered.try_charge()?;
    let _timer = gpu.metrics.upload_time.timer();
    let mut upload = Upload::new(builder, gpu.threads.clone(), gpu.transfer_bytes(), to_columns);
    let feed = async {
        let mut push =
            |group: &Group| upload.push(group.position(), Arc::clone(&group.batches), group.size.uploaded_bytes);
        buffered.groups.iter().try_for_each(&mut push)?;
        while let Some(group) = input.next().await? {
            let pushed = push(&group);
            buffered.push(group);
            pushed.and(TableBuilder::check_row_count(buffered.size.rows))?;
            buffered.try_charge()?;
            buffered.forget_if_all_fits();
        }
        Ok::<_, ExecError>(upload.finish().await?)
    };
    let builder = feed.await;
    gpu.metrics.uploaded_bytes.add(upload.close().await);
    Ok(Some(OnDevice::Uploaded(builder?)).filter(|_| buffered.size.rows > 0))
}

/// Charges the least that the download needs: `in_flight` chunks.
///
/// The stock sort spills what takes over half of the pool. If it `would_spill`, its consumers may count on that.
pub fn charge_chunks(
    gpu: &GpuExecution,
    gather: &Gather,
    buffered: &mut BufferedInput,
    in_flight: usize,
    would_spill: bool,
) -> ExecResult<()> {
    if gather.table().keeps_input() && gpu.can_spill() && would_spill {
        let to_spare = buffered.memory.saturating_sub(buffered.working.bytes());
        gpu.account.charge().try_resize(to_spare).map_err(ExecError::PoolExhausted)?;
    }
    let bytes = in_flight.min(gather.chunk_count()) * gather.largest_chunk_bytes();
    buffered.working.try_resize(bytes.max(buffered.working.bytes())).map_err(ExecError::PoolExhausted)
}

/// As many chunks in flight as are useful and the pool grants, and no fewer than the `charged` ones.
pub fn charge_more_chunks(gpu: &GpuExecution, gather: &Gather, buffered: &mut BufferedInput, charged: usize) -> usize {
    // Chunks of wide rows are large. Together they stay a small share of the output.
    let (threads, chunks, chunk_bytes) = (gpu.threads.count(), gather.chunk_count(), gather.largest_chunk_bytes());
    let useful = (threads * CHUNK_BYTES / chunk_bytes.max(1)).max(chunks / 4).clamp(2, threads).min(chunks);
    let is_granted = |&chunks: &usize| buffered.working.try_resize(chunks * chunk_bytes).is_ok();
    (charged..=useful).rev().find(is_granted).unwrap_or(charged)
}
