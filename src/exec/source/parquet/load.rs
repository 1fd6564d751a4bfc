//! Runs the jobs of a scan beside the waves that decode what they have brought, so that reading, the link and the kernels overlap.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_plan::metrics::Count;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::host_columns::HostColumns;
use super::jobs::{Done, Job};
use super::survey::{Route, RowGroup, SurveyedColumn};
use crate::device::{Stream, Workspace};
use crate::exec::execution::{ExecError, ExecResult, Execution, GpuExecution};
use crate::exec::memory::Charge;
use crate::table::decode::{Decoding, StagedChunk, decode_wave};
use crate::table::{Borrowed, DeviceTable};

/// After decompression. A wave takes as long as its largest page, so it needs many pages to fill the device.
const WAVE_BYTES: usize = 256 << 20;
/// While one wave waits for its last pages, the others keep the device busy.
const WAVES_AT_ONCE: usize = 4;
/// The waves and their uploads take about a quarter of a small device.
const WAVES_IN_DEVICE: usize = 8 * (WAVES_AT_ONCE + 1);
/// A thread waits for its store and for the link, so there are more jobs than cores.
const JOBS_PER_THREAD: usize = 2;
/// Jobs take at most one of so many parts of a bounded memory pool.
const POOL_SHARES: usize = 4;

/// The memory of the host that jobs may take together. One job runs even if it needs more.
pub fn host_budget(execution: &Execution) -> usize {
    WAVE_BYTES.min(execution.account.share() / POOL_SHARES)
}

fn wave_bytes(gpu: &GpuExecution) -> usize {
    WAVE_BYTES.min(gpu.client.device_limit().bytes / WAVES_IN_DEVICE)
}

/// Who has decoded how much.
#[derive(Clone, Copy, Default)]
pub struct Decoded {
    pub gpu_pages: usize,
    pub cpu_chunks: usize,
}

/// The same, as metrics of the operator.
pub struct Counters([Count; 2]);

impl Counters {
    pub fn of(execution: &Execution) -> Self {
        Self(["gpu_decoded_pages", "cpu_decoded_chunks"].map(|name| execution.metrics.counter(name)))
    }

    pub fn add(&self, decoded: Decoded) {
        self.0[0].add(decoded.gpu_pages);
        self.0[1].add(decoded.cpu_chunks);
    }
}

/// A table with `columns` of `schema` for all rows of `groups`, by the `jobs` for those. After an error, no thread holds device memory.
pub async fn load(
    gpu: &GpuExecution,
    schema: &SchemaRef,
    groups: &[RowGroup],
    columns: &[SurveyedColumn],
    jobs: VecDeque<Job>,
) -> ExecResult<(Arc<DeviceTable>, Decoded)> {
    let rows = groups.iter().map(|group| group.rows).sum();
    let (of_pages, others): (Vec<_>, Vec<_>) = columns.iter().partition(|column| column.route == Route::Pages);
    let described = of_pages.iter().map(|column| column.for_decoding(groups)).collect::<Vec<_>>();
    let workspace = Workspace::open_ended(&gpu.client);
    let for_columns = Arc::clone(&workspace);
    let table = gpu.threads.run(move || Decoding::new(&Stream::new(&for_columns)?, rows, &described)).await?;

    let mut pipeline = Pipeline {
        gpu,
        table,
        host_columns: HostColumns::new(gpu, schema, &others)?,
        jobs,
        running: FuturesUnordered::new(),
        running_waves: 0,
        in_jobs: gpu.account.charge(),
        staged: Vec::new(),
        staged_bytes: 0,
        decoded: Decoded::default(),
    };
    let outcome = pipeline.run().await;
    let Pipeline { table, host_columns, running, decoded, .. } = pipeline;
    running.for_each(async |_| ()).await;
    let uploaded = host_columns.finish(gpu, outcome).await?;

    let of_device = gpu.threads.run(move || table.finish(&Stream::new(&workspace)?)).await?;
    let tables = of_pages.iter().map(|column| (column, &of_device)).chain(others.iter().zip(uploaded.iter().cycle()));
    let parts =
        tables.map(|(column, table)| Borrowed { table: Arc::clone(table), from: column.index, to: column.index });
    Ok((Arc::new(DeviceTable::of_columns(parts.collect())?), decoded))
}

enum Event {
    /// With the memory that the job had.
    Job(Done, usize),
    Wave,
}

struct Pipeline<'a> {
    gpu: &'a GpuExecution,
    table: Arc<Decoding>,
    host_columns: HostColumns,
    jobs: VecDeque<Job>,
    running: FuturesUnordered<BoxFuture<'a, ExecResult<Event>>>,
    running_waves: usize,
    in_jobs: Charge,
    /// The next wave.
    staged: Vec<StagedChunk>,
    staged_bytes: usize,
    decoded: Decoded,
}

impl Pipeline<'_> {
    async fn run(&mut self) -> ExecResult<()> {
        loop {
            self.start_wave();
            self.start_jobs()?;
            match self.running.next().await.transpose()? {
                None => return Ok(()),
                Some(Event::Wave) => self.running_waves -= 1,
                Some(Event::Job(done, bytes)) => {
                    self.in_jobs.shrink_to(self.in_jobs.bytes() - bytes);
                    self.accept(done)?;
                }
            }
        }
    }

    /// An idle device takes whatever there is. The busier it is, the larger a wave has to be.
    fn start_wave(&mut self) {
        let is_last = self.jobs.is_empty() && self.running.len() == self.running_waves;
        let is_due = is_last || self.staged_bytes >= wave_bytes(self.gpu) * self.running_waves / (WAVES_AT_ONCE - 1);
        if is_due && self.running_waves < WAVES_AT_ONCE && !self.staged.is_empty() {
            let (table, chunks) = (Arc::clone(&self.table), mem::take(&mut self.staged));
            let wave = self.gpu.with_stream(move |stream| decode_wave(&stream, &table, chunks));
            self.running.push(wave.map_ok(|()| Event::Wave).boxed());
            self.running_waves += 1;
            self.staged_bytes = 0;
        }
    }

    fn start_jobs(&mut self) -> ExecResult<()> {
        while let Some(job) = self.jobs.front() {
            let bytes = job.host_bytes();
            let running_jobs = self.running.len() - self.running_waves;
            let threads = self.gpu.threads.count();
            // Work for the cores gets them all, and may have as much memory as in DataFusion's reader.
            let budget = match job.keeps_a_core_busy() && running_jobs < threads {
                true => self.gpu.account.share() / POOL_SHARES,
                false => host_budget(self.gpu).min(wave_bytes(self.gpu)),
            };
            let has_room = running_jobs < JOBS_PER_THREAD * threads && self.in_jobs.bytes() + bytes <= budget;
            if self.staged_bytes > wave_bytes(self.gpu) || (running_jobs > 0 && !has_room) {
                break;
            }
            self.in_jobs.try_resize(self.in_jobs.bytes() + bytes).map_err(ExecError::PoolExhausted)?;
            let run = self.jobs.pop_front().map(|job| job.run(self.gpu));
            self.running.extend(run.map(|run| run.map_ok(move |done| Event::Job(done, bytes)).boxed()));
        }
        Ok(())
    }

    fn accept(&mut self, done: Done) -> ExecResult<()> {
        match done {
            Done::Uploaded(chunks, jobs) => {
                self.decoded.gpu_pages += chunks.iter().map(StagedChunk::page_count).sum::<usize>();
                chunks.into_iter().for_each(|chunk| self.stage(chunk));
                jobs.into_iter().for_each(|job| self.jobs.push_front(job));
            }
            Done::DecodedChunk(chunk) => {
                self.decoded.cpu_chunks += 1;
                self.stage(chunk);
            }
            Done::Constant(chunk) => self.stage(chunk),
            Done::DecodedColumns(batches, first_row) => {
                self.decoded.cpu_chunks += self.host_columns.count();
                self.host_columns.push(batches, first_row)?;
            }
        }
        Ok(())
    }

    fn stage(&mut self, chunk: StagedChunk) {
        self.gpu.metrics.uploaded_bytes.add(chunk.uploaded_bytes);
        self.staged_bytes += chunk.unpacked_bytes();
        self.staged.push(chunk);
    }
}
