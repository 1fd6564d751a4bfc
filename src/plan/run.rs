//! One execution of one output partition: on the device if it can be, or else by the stock nodes.
//!
//! Until the first chunk of output is on the host, any trouble with the device replays the input
//! into the stock nodes. After that, it is an error.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::runtime::Handle;

use super::GpuSortOptions;
use super::cost::{CostModel, Verdict};
use super::input::{Group, Input};
use super::metrics::{NodeMetrics, RunMetrics};
use super::output::download;
use super::stock::StockSort;
use super::upload::Upload;
use super::workers::{Stop, blocking, threads_per_sort};
use crate::device::{DeviceError, Gpu, Workspace};
use crate::sort::SortError;

/// Under a limit, the input is cut down to it whenever it has grown to this many times the limit,
/// so that rows which are uploaded again are a small share...
const LIMIT_MULTIPLE: usize = 4;
/// ...and to this many batches, which hide the fixed cost of a sort...
const MIN_BATCHES_TO_REDUCE: usize = 128;
/// ...or sooner, if the rows are wide and hold this much memory.
const MAX_MEMORY_TO_REDUCE: usize = 256 << 20;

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

/// Stops the work that is still running when nobody waits for it any more.
struct CancelOnDrop(Arc<Workspace>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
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
        let threads = threads_per_sort(stock.top().output_partitioning().partition_count());
        let input = Input::open(&stock, partition, threads, &context)?;
        let metrics = Arc::new(RunMetrics::new(metrics, partition));
        let options = GpuSortOptions::of(context.session_config().options());
        let run = Self { stock, partition, context, options, threads, metrics: Arc::clone(&metrics) };

        let mut batches = run.sort(input).try_flatten_stream().boxed();
        let recorded = stream::poll_fn(move |cx| metrics.baseline.record_poll(batches.poll_next_unpin(cx)));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, recorded))))
    }

    async fn sort(self, mut input: Input) -> Result<Batches> {
        let reason = match self.sort_on_device(&mut input).await {
            Ok((chunks, workspace)) => return Ok(self.emit(chunks, input, workspace)),
            Err(stop) => self.reason_for_cpu(stop)?,
        };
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
    async fn sort_on_device(&self, input: &mut Input) -> Result<(Chunks, CancelOnDrop), Stop> {
        let backlog = self.read_until_profitable(input).await?;
        let workspace = CancelOnDrop(self.open_workspace().await?);

        let mut upload = self.start_upload(&workspace.0, backlog)?;
        while let Some(group) = input.next().await? {
            upload.push(group)?;
            if self.should_reduce(input) {
                let survivors = self.first_rows(upload).await?;
                upload = self.start_upload(&workspace.0, vec![input.reduce_to(survivors)?])?;
            }
        }
        if input.kept_load().rows == 0 {
            return Ok((stream::empty().boxed(), workspace));
        }

        let sorted = upload.sort(self.batch_rows(), self.stock.fetch()).await?;
        let mut chunks = download(sorted, self.stock.projectors()?, self.threads, Arc::clone(&self.metrics));
        let _timer = self.metrics.download_time.timer();
        let first = chunks.try_next().await?;
        Ok((stream::iter(first.map(Ok)).chain(chunks).boxed(), workspace))
    }

    async fn read_until_profitable(&self, input: &mut Input) -> Result<Vec<Group>, Stop> {
        if Handle::try_current().is_err() {
            return Err(Stop::Unprofitable("the query does not run on a tokio runtime".into()));
        }
        if let Some(Err(unavailable)) = Gpu::opened(self.options.device)
            && self.options.fallback
        {
            return Err(unavailable.into());
        }
        let cost = CostModel::of_plan(&self.options, &self.stock);
        let mut backlog = Vec::new();
        loop {
            match cost.verdict(input.kept_load()) {
                Verdict::Device => return Ok(backlog),
                Verdict::NotYet => {
                    if let Some(group) = input.next().await? {
                        backlog.push(group);
                        continue;
                    }
                }
                Verdict::Cpu => {}
            }
            return Err(Stop::Unprofitable(cost.decline(input.kept_load())));
        }
    }

    async fn open_workspace(&self) -> Result<Arc<Workspace>, Stop> {
        let options = self.options.clone();
        let open = move || Ok(options.open_workspace()?);
        if Gpu::opened(self.options.device).is_some() { open() } else { blocking(open).await }
    }

    fn start_upload(&self, workspace: &Arc<Workspace>, groups: Vec<Group>) -> Result<Upload, Stop> {
        let (schema, metrics) = (self.stock.input().schema(), Arc::clone(&self.metrics));
        let mut upload = Upload::new(Arc::clone(workspace), schema, self.stock.keys(), self.threads, metrics)?;
        groups.into_iter().try_for_each(|group| upload.push(group))?;
        Ok(upload)
    }

    fn batch_rows(&self) -> usize {
        self.context.session_config().batch_size()
    }

    fn should_reduce(&self, input: &Input) -> bool {
        let rows = input.kept_load().rows;
        let is_large = rows / MIN_BATCHES_TO_REDUCE >= self.batch_rows() || input.memory() >= MAX_MEMORY_TO_REDUCE;
        self.stock.fetch().is_some_and(|limit| rows / LIMIT_MULTIPLE >= limit) && is_large
    }

    /// The rows of the upload that the limit admits, as they came in.
    async fn first_rows(&self, upload: Upload) -> Result<Vec<RecordBatch>, Stop> {
        let sorted = upload.sort(self.batch_rows(), self.stock.fetch()).await?;
        let _timer = self.metrics.download_time.timer();
        download(sorted, Vec::new(), self.threads, Arc::clone(&self.metrics)).try_concat().await
    }

    fn emit(self, chunks: Chunks, input: Input, workspace: CancelOnDrop) -> Batches {
        self.metrics.gpu_rows.add(input.rows_read());
        let (held_until_the_end, mut since) = ((input, workspace), Instant::now());
        let timed = chunks.inspect(move |_| {
            let _ = &held_until_the_end;
            self.metrics.download_time.add_elapsed(mem::replace(&mut since, Instant::now()));
        });
        timed.map_ok(|batches| stream::iter(batches).map(Ok)).err_into::<DataFusionError>().try_flatten().boxed()
    }
}
