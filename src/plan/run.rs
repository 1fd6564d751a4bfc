//! One execution of one output partition: on the device if it can be, or else by the stock nodes.
//!
//! Until the first chunk of output is on the host, any trouble with the device replays the input
//! into the stock nodes. After that, it is an error.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::runtime::Handle;

use super::GpuSortOptions;
use super::cost::{self, Load};
use super::input::{Group, Input};
use super::metrics::{NodeMetrics, RunMetrics};
use super::output::download;
use super::stock::StockSort;
use super::upload::Upload;
use super::workers::{Stop, blocking, threads_per_sort};
use crate::device::{DeviceError, Gpu, MemoryLimits, Workspace};
use crate::sort::SortError;

/// The pinned memory that one thread has in flight, at most: one chunk of output.
const PINNED_BYTES_PER_THREAD: usize = 8 << 20;

type Batches = BoxStream<'static, Result<RecordBatch>>;
type Chunks = BoxStream<'static, Result<Vec<RecordBatch>, Stop>>;

pub struct Run {
    stock: StockSort,
    partition: usize,
    context: Arc<TaskContext>,
    options: GpuSortOptions,
    threads: usize,
    metrics: Arc<RunMetrics>,
}

/// What a sort on the device holds. Dropping it stops the work that is still running.
struct Holdings {
    reservation: MemoryReservation,
    load: Load,
    workspace: Option<Arc<Workspace>>,
}

impl Drop for Holdings {
    fn drop(&mut self) {
        if let Some(workspace) = &self.workspace {
            workspace.cancel();
        }
    }
}

impl Run {
    pub fn start(
        stock: StockSort,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: &Arc<NodeMetrics>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = stock.top().schema();
        let all_partitions = 0..stock.input().output_partitioning().partition_count();
        let partitions = if stock.merges() { all_partitions } else { partition..partition + 1 };
        let input = Input::open(stock.input(), partitions, &context)?;
        let metrics = Arc::new(RunMetrics::new(metrics, partition));
        let run = Self {
            options: GpuSortOptions::of(context.session_config().options()),
            threads: threads_per_sort(stock.top().output_partitioning().partition_count()),
            metrics: Arc::clone(&metrics),
            stock,
            partition,
            context,
        };

        let mut batches = run.sort(input).try_flatten_stream().boxed();
        let recorded = stream::poll_fn(move |cx| metrics.baseline.record_poll(batches.poll_next_unpin(cx)));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, recorded))))
    }

    async fn sort(self, mut input: Input) -> Result<Batches> {
        let consumer = MemoryConsumer::new(format!("GpuSortExec[{}]", self.partition)).with_can_spill(true);
        let reservation = consumer.register(self.context.memory_pool());
        let mut holdings = Holdings { reservation, load: Load::default(), workspace: None };
        let stop = match self.sort_on_device(&mut input, &mut holdings).await {
            Ok(chunks) => return Ok(self.emit(chunks, input, holdings)),
            Err(stop) => stop,
        };
        // All of the reservation goes at once, or one partition's backlog could starve another's sort.
        drop(holdings);
        let reason = self.reason_for_cpu(stop)?;
        log::debug!("the sort by [{}] runs on the CPU: {reason}", self.stock.sort.expr());
        self.metrics.record_cpu_reason(reason);
        let replay = input.into_replay(self.metrics.cpu_rows.clone());
        Ok(self.stock.plan_over(replay)?.execute(self.partition, self.context)?.boxed())
    }

    fn reason_for_cpu(&self, stop: Stop) -> Result<String> {
        match stop {
            Stop::Unprofitable(reason) => Ok(reason),
            Stop::Unable(error) if self.options.fallback => {
                if matches!(error, SortError::Device(DeviceError::Fault(_))) {
                    log::warn!("a sort moves to the CPU: {error}");
                }
                Ok(error.to_string())
            }
            Stop::PoolExhausted(_) if self.options.fallback => {
                Ok("the input does not fit in DataFusion's memory pool".into())
            }
            stop => Err(stop.into()),
        }
    }

    /// Returns once the first chunk has arrived.
    async fn sort_on_device(&self, input: &mut Input, holdings: &mut Holdings) -> Result<Chunks, Stop> {
        let backlog = self.read_until_profitable(input, holdings).await?;
        let workspace = holdings.workspace.insert(self.open_workspace().await?).clone();

        let upload_timer = self.metrics.upload_time.timer();
        let (schema, metrics) = (self.stock.input().schema(), Arc::clone(&self.metrics));
        let mut upload = Upload::new(workspace, schema, self.stock.keys(), self.threads, metrics)?;
        backlog.into_iter().try_for_each(|group| upload.push(group))?;
        while let Some(group) = self.read(input, holdings).await? {
            upload.push(group)?;
        }
        upload.drain().await?;
        upload_timer.done();
        if holdings.load.rows == 0 {
            return Ok(stream::empty().boxed());
        }

        let sorted = upload.sort(self.context.session_config().batch_size(), self.stock.fetch()).await?;
        let mut chunks = download(sorted, self.stock.projectors()?, self.threads, Arc::clone(&self.metrics));
        let download_timer = self.metrics.download_time.timer();
        let first = chunks.try_next().await?;
        download_timer.done();
        Ok(stream::iter(first.map(Ok)).chain(chunks).boxed())
    }

    async fn read_until_profitable(&self, input: &mut Input, holdings: &mut Holdings) -> Result<Vec<Group>, Stop> {
        if Handle::try_current().is_err() {
            return Err(Stop::Unprofitable("the query does not run on a tokio runtime".into()));
        }
        if let Some(Err(unavailable)) = Gpu::opened(self.options.device)
            && self.options.fallback
        {
            return Err(unavailable.into());
        }
        let mut backlog = Vec::new();
        while !cost::prefers_device(holdings.load, &self.options) {
            match self.read(input, holdings).await? {
                Some(group) => backlog.push(group),
                None => return Err(Stop::Unprofitable(cost::decline(holdings.load, &self.options))),
            }
        }
        Ok(backlog)
    }

    /// Charges the pool for the next group, and for the pinned memory that the sort will use.
    async fn read(&self, input: &mut Input, holdings: &mut Holdings) -> Result<Option<Group>, Stop> {
        let Some(group) = input.next().await? else { return Ok(None) };
        let pinned = |load: Load| load.bytes.min(self.threads * PINNED_BYTES_PER_THREAD);
        let before = holdings.load;
        holdings.load = Load { rows: before.rows + group.rows, bytes: before.bytes + group.bytes };
        let charge = group.memory + pinned(holdings.load) - pinned(before);
        holdings.reservation.try_grow(charge).map_err(Stop::PoolExhausted)?;
        Ok(Some(group))
    }

    async fn open_workspace(&self) -> Result<Arc<Workspace>, Stop> {
        let GpuSortOptions { device, device_memory_limit, pinned_memory_limit, .. } = self.options;
        let gpu = match Gpu::opened(device) {
            Some(outcome) => outcome?,
            None => blocking(move || Ok(Gpu::open(device)?)).await?,
        };
        Ok(Workspace::new(gpu, MemoryLimits { device: device_memory_limit, pinned: pinned_memory_limit }))
    }

    /// The input and its reservation are kept until the last chunk.
    fn emit(self, chunks: Chunks, input: Input, holdings: Holdings) -> Batches {
        self.metrics.gpu_rows.add(holdings.load.rows);
        let kept = (input, holdings);
        let mut since = Instant::now();
        let timed = chunks.inspect(move |_| {
            let _ = &kept;
            self.metrics.download_time.add_elapsed(std::mem::replace(&mut since, Instant::now()));
        });
        timed
            .map_ok(|batches| stream::iter(batches).map(Ok))
            .err_into::<datafusion::common::DataFusionError>()
            .try_flatten()
            .boxed()
    }
}
