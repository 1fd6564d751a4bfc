//! Runs the sort of one output partition.
//!
//! ```text
//!   read until the GPU pays ──► in core ──(no room)──► external ──► output
//!            │                   │  ▲                    │  │
//!            │                   │  └─ a limit's survivors ─┘
//!            └───────────────────┴───────────────────────┴──► stock nodes ──► output
//! ```
//!
//! Whichever step gives up hands all rows that it has not returned to the next. Only an in-core sort
//! that has returned rows cannot, and ends with an error.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{StreamExt, TryStreamExt, stream};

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
use crate::exec::input::{BatchFilter, BufferedInput, Input};

/// With a `reason_for_cpu`, the stock nodes run at once.
pub fn execute(
    execution: Arc<Execution>,
    stock: StockSort,
    reason_for_cpu: Option<String>,
) -> Result<SendableRecordBatchStream> {
    let (schema, cutoff) = (stock.nodes.top().schema(), Cutoff::new(&stock)?);
    let plan = SortPlan::new(stock)?;
    let filter = cutoff.clone().map(|cutoff| Arc::new(move |batch| cutoff.apply(batch)) as BatchFilter);
    let partitions = input_partitions(&plan.stock, execution.partition);
    let mut input = Input::open(&execution, plan.stock.input(), partitions, &plan.size_estimator(), filter)?;

    Ok(Arc::clone(&execution).stream(schema, async move {
        let mut buffered = BufferedInput::new(&execution);
        let chosen = match reason_for_cpu {
            Some(reason) => Err(ExecError::Declined(reason.into())),
            None => GpuExecution::choose(&execution, &SortWorkload::of(&plan.stock), &mut input, &mut buffered).await,
        };
        match chosen {
            Err(cause) => fall_back(&execution, &plan.stock.nodes, cause, buffered.into(), input),
            Ok(gpu) => {
                let input = PausingInput::new(&gpu, &plan, input, cutoff, &buffered);
                let final_projector = plan.final_projector()?;
                let sort =
                    GpuSort { gpu, plan, input, buffered, stage: Stage::Reading, returned_rows: 0, final_projector };
                Ok(sort.into_stream())
            }
        }
    }))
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
struct GpuSort {
    gpu: GpuExecution,
    plan: SortPlan,
    input: PausingInput,
    buffered: BufferedInput,
    stage: Stage,
    returned_rows: usize,
    final_projector: Option<Projector>,
}

impl GpuSort {
    fn into_stream(self) -> Batches {
        let step = async |state: Option<(Self, Option<Instant>)>| -> Result<_> {
            let Some((mut sort, last_output)) = state else { return Ok(None) };
            let sorted = if last_output.is_none() { sort.sort_all().await } else { Ok(()) };
            let since = last_output.unwrap_or_else(Instant::now);
            let next = match sorted {
                Ok(()) => sort.next_sorted().await,
                Err(cause) => Err(cause),
            };
            sort.gpu.metrics.download_time.add_elapsed(since);
            Ok(match next {
                Ok(None) => None,
                Ok(Some(batches)) => Some((sort.hand_out(batches).await?, Some((sort, Some(Instant::now()))))),
                Err(cause) => Some((sort.fall_back(cause)?, None)),
            })
        };
        stream::try_unfold(Some((self, None)), step).try_flatten().boxed()
    }

    /// Reads all input, and leaves it sorted.
    async fn sort_all(&mut self) -> ExecResult<()> {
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
        let Self { gpu, plan, input, buffered, stage, .. } = self;
        match InCoreSort::run(gpu, plan, input, buffered).await {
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
        let (rows, rows_read) = (batches.iter().map(RecordBatch::num_rows).sum(), self.input.input.rows_read());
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

    fn fall_back(self, cause: ExecError) -> Result<Batches> {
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
