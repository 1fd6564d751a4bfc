//! Runs the sort of one output partition.
//!
//! ```text
//!   read until the GPU pays ──► in core ──(no room)──► external ──► output
//!            │                   │  ▲                    │  │
//!            │                   │  └─ a limit's survivors ─┘
//!            └───────────────────┴───────────────────────┴──► stock nodes ──► output
//! ```
//!
//! Over a table that is kept on the GPU, an in-core sort of the device's copy comes before all that.
//!
//! Whichever step gives up hands all rows that it has not returned to the next. Only an in-core sort
//! that has returned rows cannot, and ends with an error. Local Parquet files are not kept for that, but read again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::cost::SortWorkload;
use super::cutoff::Cutoff;
use super::external::ExternalSort;
use super::in_core::InCoreSort;
use super::limit::PausingInput;
use super::plan::SortPlan;
use super::projection::project;
use super::stock::StockSort;
use crate::exec::batches::{Batches, batches_of};
use crate::exec::error::{ExecError, ExecResult};
use crate::exec::execution::Execution;
use crate::exec::fallback::{Backlog, fall_back};
use crate::exec::gpu::GpuExecution;
use crate::exec::input::{BatchFilter, BufferedInput, Input, Restartable};
use crate::exec::resident::ResidentInput;
use crate::table::InputSize;

/// With a `reason_for_cpu`, the stock nodes run at once.
pub fn execute(
    execution: Arc<Execution>,
    stock: StockSort,
    reason_for_cpu: Option<String>,
) -> Result<SendableRecordBatchStream> {
    let schema = stock.nodes.top().schema();
    let batches = start(Arc::clone(&execution), stock, reason_for_cpu)?.and_then(async |started| match started {
        Started::OnCpu(batches) => Ok(batches),
        Started::OnGpu(mut sort) => match sort.sort_all().await {
            Ok(()) => Ok(sort.into_batches()),
            Err(cause) => sort.fall_back(cause),
        },
    });
    Ok(execution.stream(schema, batches))
}

pub enum Started {
    OnCpu(Batches),
    OnGpu(Box<GpuSort>),
}

/// Opens the input at once. The future reads it until it is clear where the sort is to run.
pub fn start(
    execution: Arc<Execution>,
    stock: StockSort,
    reason_for_cpu: Option<String>,
) -> Result<impl Future<Output = Result<Started>>> {
    let cutoff = Cutoff::new(&stock)?;
    let plan = SortPlan::new(stock)?;
    let filter = cutoff.clone().map(|cutoff| Arc::new(move |batch| cutoff.apply(batch)) as BatchFilter);
    let partitions = input_partitions(&plan.stock, execution.partition);
    let mut input = Input::open(&execution, plan.stock.input(), partitions, &plan.size_estimator(), filter)?;

    Ok(async move {
        let mut buffered = BufferedInput::new(&execution);
        let chosen = match reason_for_cpu {
            Some(reason) => Err(ExecError::Declined(reason.into())),
            None => choose(&execution, &plan, &mut input, &mut buffered).await,
        };
        match chosen {
            Err(cause) => {
                if should_read_again(&execution, &plan, &input, &buffered) {
                    buffered = BufferedInput::new(&execution);
                    input.restart(&execution, &plan.size_estimator())?;
                }
                fall_back(&execution, &plan.stock.nodes, cause, buffered.into(), input).map(Started::OnCpu)
            }
            Ok((gpu, resident)) => {
                // A limit keeps few rows anyway. Under a bounded pool, the groups are what charges the rows in flight.
                let most_rows =
                    input.rows_if_restartable().filter(|_| plan.limit().is_none() && gpu.account.is_unbounded());
                let device_bytes = gpu.client.device_limit().bytes;
                buffered.restartable = most_rows.map(|most_rows| Restartable { most_rows, device_bytes });
                let input = PausingInput::new(&gpu, &plan, input, cutoff, &buffered);
                let final_projector = plan.final_projector()?;
                let sort = GpuSort {
                    gpu,
                    plan,
                    input,
                    resident,
                    buffered,
                    stage: Stage::Reading,
                    returned_rows: 0,
                    final_projector,
                };
                Ok(Started::OnGpu(Box::new(sort)))
            }
        }
    })
}

async fn choose(
    execution: &Arc<Execution>,
    plan: &SortPlan,
    input: &mut Input,
    buffered: &mut BufferedInput,
) -> ExecResult<(GpuExecution, Option<ResidentInput>)> {
    let workload = SortWorkload::of(&plan.stock);
    match ResidentInput::choose(execution, input, &workload, plan.size_estimator(), plan.limit()).await {
        Some((gpu, resident)) => Ok((gpu, Some(resident))),
        None if plan.stock.suits_top_k() && !execution.options.is_forced() => {
            Err(ExecError::Declined(StockSort::TOP_K_IS_FASTER.into()))
        }
        None => Ok((GpuExecution::choose(execution, &workload, input, buffered).await?, None)),
    }
}

/// A backlog is replayed in no time. The stock sorter that starts first would fill a tight pool before the others have
/// a batch to spill, and they would fail. A new scan feeds them as it does without the plugin.
fn should_read_again(execution: &Execution, plan: &SortPlan, input: &Input, buffered: &BufferedInput) -> bool {
    /// Stock sorters reserve several times the bytes of their rows.
    const POOL_FOR_EACH_BYTE: usize = 8;
    let is_tight = buffered.size.bytes > execution.account.share() / POOL_FOR_EACH_BYTE;
    is_tight && input.partitions().len() > 1 && plan.limit().is_none() && input.rows_if_restartable().is_some()
}

fn input_partitions(stock: &StockSort, partition: usize) -> Range<usize> {
    if stock.has_merge { 0..stock.input().output_partitioning().partition_count() } else { partition..partition + 1 }
}

/// Who has the rows that were read.
enum Stage {
    /// [`GpuSort::buffered`] alone.
    Reading,
    /// The device, and [`GpuSort::buffered`] until the first row is returned.
    InCore(InCoreSort),
    /// The external sort, and the survivors that it has returned so far.
    External(Box<ExternalSort>, Vec<RecordBatch>),
}

/// A sort that has chosen the GPU.
pub struct GpuSort {
    pub gpu: GpuExecution,
    pub plan: SortPlan,
    input: PausingInput,
    /// If it is there, `input` has not been read.
    resident: Option<ResidentInput>,
    pub buffered: BufferedInput,
    stage: Stage,
    returned_rows: usize,
    final_projector: Option<Projector>,
}

impl GpuSort {
    /// After [`Self::sort_all`].
    pub fn into_batches(self) -> Batches {
        let step = async |state: Option<(Self, Instant)>| -> Result<_> {
            let Some((mut sort, last_output)) = state else { return Ok(None) };
            let next = sort.next_sorted().await;
            sort.gpu.metrics.download_time.add_elapsed(last_output);
            Ok(match next {
                Ok(None) => None,
                Ok(Some(batches)) => Some((sort.hand_out(batches).await?, Some((sort, Instant::now())))),
                Err(cause) => Some((sort.fall_back(cause)?, None)),
            })
        };
        stream::try_unfold(Some((self, Instant::now())), step).try_flatten().boxed()
    }

    /// `None` unless all sorted rows are on the device at once.
    pub fn in_core(&self) -> Option<&InCoreSort> {
        if let Stage::InCore(sort) = &self.stage { Some(sort) } else { None }
    }

    pub fn input_size(&self) -> InputSize {
        self.resident.as_ref().map_or(self.buffered.size, |resident| resident.size)
    }

    pub fn rows_read(&self) -> usize {
        self.input.input.rows_read()
    }

    /// Reads all input, and leaves it sorted.
    pub async fn sort_all(&mut self) -> ExecResult<()> {
        if let Some(resident) = &self.resident {
            match InCoreSort::run_over(&self.gpu, &self.plan, &resident.view, &mut self.buffered).await {
                Ok((sorted, rows)) => {
                    self.gpu.metrics.input_rows.add(rows);
                    self.stage = sorted.map_or(Stage::Reading, Stage::InCore);
                    return Ok(());
                }
                Err(cause) if cause.is_no_failure() => self.resident = None,
                Err(cause) => return Err(cause),
            }
        }
        loop {
            self.sort_until_pause().await?;
            if !self.input.is_paused() {
                return Ok(());
            }
            let survivors = self.collect_survivors().await?;
            self.stage = Stage::Reading;
            self.buffered = self.input.resume(&self.gpu, &self.plan, survivors)?;
        }
    }

    async fn sort_until_pause(&mut self) -> ExecResult<()> {
        let mut outcome = InCoreSort::run(&self.gpu, &self.plan, &mut self.input, &mut self.buffered).await;
        if self.buffered.has_forgotten && outcome.as_ref().is_err_and(ExecError::is_out_of_room) {
            self.restart_input()?;
            outcome = InCoreSort::run(&self.gpu, &self.plan, &mut self.input, &mut self.buffered).await;
        }
        let Self { gpu, plan, input, buffered, stage, .. } = self;
        match outcome {
            Ok(sorted) => *stage = sorted.map_or(Stage::Reading, Stage::InCore),
            Err(cause) => {
                let mut external = Box::new(ExternalSort::take_over(gpu, plan, cause, buffered)?);
                let outcome = external.read(gpu, plan, input).await;
                *stage = Stage::External(external, Vec::new());
                outcome?;
            }
        }
        Ok(())
    }

    /// This time every row is kept.
    fn restart_input(&mut self) -> Result<()> {
        self.buffered = BufferedInput::new(&self.gpu);
        self.input.input.restart(&self.gpu, &self.plan.size_estimator())
    }

    async fn collect_survivors(&mut self) -> ExecResult<Vec<RecordBatch>> {
        let (metrics, mut survivors) = (Arc::clone(&self.gpu.metrics), Vec::new());
        let _timer = metrics.download_time.timer();
        loop {
            match self.next_sorted().await {
                Ok(Some(batches)) => survivors.extend(batches),
                Ok(None) => return Ok(survivors),
                Err(cause) => {
                    if let Stage::External(_, returned) = &mut self.stage {
                        *returned = survivors;
                    }
                    return Err(cause);
                }
            }
        }
    }

    async fn next_sorted(&mut self) -> ExecResult<Option<Vec<RecordBatch>>> {
        match &mut self.stage {
            Stage::Reading => Ok(None),
            Stage::InCore(sort) => sort.next(&self.gpu).await,
            Stage::External(sort, _) => sort.next().await,
        }
    }

    /// Counts `batches` as returned.
    async fn hand_out(&mut self, batches: Vec<RecordBatch>) -> Result<Batches> {
        let (rows, rows_read) = (batches.iter().map(RecordBatch::num_rows).sum(), self.rows_read());
        let sorted_rows = match (&mut self.stage, self.returned_rows) {
            (Stage::InCore(sort), 0) => {
                sort.free_input(&self.gpu, &mut self.buffered).await?;
                rows_read
            }
            (Stage::InCore(_), _) => 0,
            // The CPU may yet take over the rest, so only the rows that a limit has ruled out count ahead.
            (_, 0) => rows + self.plan.limit().map_or(0, |limit| rows_read.saturating_sub(limit)),
            _ => rows,
        };
        self.gpu.metrics.gpu_rows.add(sorted_rows);
        self.returned_rows += rows;
        let projector = self.final_projector.clone();
        Ok(stream::iter(batches).map(move |batch| project(projector.as_slice(), batch)).boxed())
    }

    pub fn fall_back(mut self, cause: ExecError) -> Result<Batches> {
        if self.buffered.has_forgotten && self.returned_rows == 0 {
            self.restart_input()?;
        }
        let Self { gpu, plan, input, buffered, stage, returned_rows, .. } = self;
        let mut backlog = Backlog::from(buffered);
        match stage {
            Stage::InCore(_) if returned_rows > 0 => return Err(cause.into_query_error(gpu.node_name)),
            Stage::Reading | Stage::InCore(_) => {}
            Stage::External(sort, survivors) => {
                backlog.push_unordered(batches_of(survivors));
                sort.into_unsorted().into_iter().for_each(|rows| backlog.push_unordered(rows));
            }
        }
        let stock = match plan.limit() {
            Some(limit) if returned_rows > 0 => plan.stock.with_fetch(Some(limit - returned_rows))?,
            _ => plan.stock,
        };
        fall_back(&gpu, &stock.nodes, cause, backlog, input.input)
    }
}
