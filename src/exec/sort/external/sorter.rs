//! Turns the input into runs, and spills them when the memory pool is full.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::DataFusionError;
use datafusion::physical_plan::metrics::Count;
use futures::StreamExt;

use super::jobs::{Job, JobQueue, JobRunner};
use super::reservation::WorkingReservation;
use super::run_set::RunSet;
use crate::device::DeviceError;
use crate::exec::cost::CostModel;
use crate::exec::download::Output;
use crate::exec::execution::{ExecError, ExecResult, Execution, GpuExecution};
use crate::exec::runtime::Batches;
use crate::exec::sort::cost::SortWorkload;
use crate::exec::sort::stock::StockSort;
use crate::exec::source::{ChargedRows, Group, HostInput, TableRequest};
use crate::table::Part;

/// Below this, only an input that fits at once is sorted on the device.
const MIN_DEVICE_BUDGET: usize = 1 << 20;

/// After an error, only [`Self::into_unsorted`] may be called.
pub struct ExternalSort {
    runner: Arc<JobRunner>,
    limit: Option<usize>,
    reservation: WorkingReservation,
    /// Set while the sort has rows that the pool refused.
    refusal: Option<DataFusionError>,
    /// The input that is in no run yet.
    unsorted: ChargedRows,
    /// The jobs that turn parts of the input into runs.
    sorting: JobQueue,
    runs: RunSet,
    sorted_runs: Count,
}

impl ExternalSort {
    /// Takes the rows that `input` has kept, if sorting in parts pays. `cause` says what has run out of room.
    pub fn take_over(
        gpu: &GpuExecution,
        stock: &StockSort,
        request: &Arc<TableRequest>,
        cause: Option<ExecError>,
        input: &mut HostInput,
    ) -> ExecResult<Self> {
        let buffered = &mut input.buffered;
        let refusal = match cause {
            Some(ExecError::PoolExhausted(refusal)) => check_can_spill(gpu).map(|()| Some(refusal))?,
            _ => None,
        };
        let budget = gpu.client.device_limit();
        if budget.bytes < MIN_DEVICE_BUDGET {
            let needed = format!("{budget}, and sorting in parts takes at least {MIN_DEVICE_BUDGET} bytes");
            return Err(DeviceError::OutOfMemory(needed).into());
        }
        let runner = Arc::new(JobRunner::new(gpu, request));
        let footprint = WorkingReservation::largest_footprint(&gpu.account, runner.footprint());
        let part = buffered.size.scaled(footprint as f64 / buffered.size.footprint() as f64);
        let workload = &SortWorkload::of(stock);
        if !(CostModel { options: &gpu.options, workload, concurrent_partitions: gpu.concurrent_partitions })
            .pays_when_warm(part)
        {
            let reason =
                format!("the CPU is faster than sorting {} rows at a time, which is what memory allows", part.rows);
            return Err(ExecError::Declined(reason.into()));
        }

        let reservation = WorkingReservation::new(&gpu.account, &mut buffered.working, runner.footprint());
        let mut sort = Self {
            reservation: reservation.map_err(ExecError::PoolExhausted)?,
            runs: RunSet::new(gpu, &runner, stock.fetch),
            runner,
            limit: stock.fetch,
            refusal,
            unsorted: ChargedRows::default(),
            sorting: JobQueue::default(),
            sorted_runs: gpu.metrics.counter("sorted_runs"),
        };
        let mut groups = buffered.take_groups();
        groups.sort_by_key(Group::position);
        groups.into_iter().for_each(|group| sort.push(group));
        Ok(sort)
    }

    /// Turns the input into runs, until it ends or pauses.
    pub async fn read(&mut self, gpu: &GpuExecution, input: &mut HostInput) -> ExecResult<()> {
        let _reading = gpu.metrics.upload_time.timer();
        loop {
            if let Some(refusal) = self.refusal.take() {
                self.free_memory(gpu, refusal).await?;
            }
            self.start_jobs(self.footprint()).await?;
            let Some(group) = input.next().await? else { break };
            self.refusal = group.charges.try_charge().err();
            self.push(group);
        }
        self.sort_all().await
    }

    /// Starts the last merge.
    pub async fn start_output(&mut self, gpu: &GpuExecution, output: Output) -> ExecResult<()> {
        let _merging = gpu.metrics.sort_time.timer();
        // The stock sort spills what takes over half of the pool, and its consumers may count on that.
        if self.runs.runs_on_disk() > 0 || (gpu.can_spill() && !gpu.account.has_room_for(self.runs.memory())) {
            self.runs.spill(self.footprint()).await?;
        }
        self.runs.start_output(output, self.footprint()).await
    }

    /// The next batches of the output.
    pub async fn next(&mut self, gpu: &GpuExecution) -> ExecResult<Option<Vec<RecordBatch>>> {
        let _timer = gpu.metrics.download_time.timer();
        self.runs.next_output(self.footprint()).await
    }

    /// All rows that were taken from the input, may be in the output, and have not been returned.
    pub fn into_unsorted(mut self) -> Vec<Batches> {
        let without_keys = self.runs.into_unsorted().map(|blocks| {
            let runner = Arc::clone(&self.runner);
            blocks.map(move |block| runner.without_keys(&block?)).boxed()
        });
        without_keys.chain([self.unsorted.into_stream(self.sorting.take_rows())]).collect()
    }

    fn push(&mut self, group: Group) {
        self.unsorted.push(group);
        self.reservation.try_grow(self.runner.footprint(), || self.unsorted.memory() + self.runs.memory());
    }

    /// The size of a part.
    fn footprint(&self) -> usize {
        self.runner.footprint().min(self.reservation.footprint())
    }

    /// Gives parts to jobs until the footprint of the unsorted rows is at most `leave`.
    async fn start_jobs(&mut self, leave: usize) -> ExecResult<()> {
        while !self.unsorted.rows.is_empty() && self.unsorted.rows.footprint() > leave {
            if self.sorting.is_full() {
                self.collect_runs(1).await?;
            }
            let footprint = self.footprint();
            let part = Part::of(self.unsorted.rows.take_within(footprint));
            self.sorting.start(&self.runner, Job::of_input(part, self.limit, footprint));
        }
        Ok(())
    }

    async fn sort_all(&mut self) -> ExecResult<()> {
        self.start_jobs(0).await?;
        self.collect_runs(usize::MAX).await
    }

    /// Turns the oldest `jobs` into runs. If the pool refuses one, all jobs are waited for, and all runs spilled.
    async fn collect_runs(&mut self, mut jobs: usize) -> ExecResult<()> {
        let mut is_refused = false;
        while (jobs > 0 || is_refused)
            && let Some(finished) = self.sorting.next().await?
        {
            jobs = jobs.saturating_sub(1);
            self.unsorted.release(finished.rows_in);
            self.sorted_runs.add(finished.pieces.len());
            finished.pieces.into_iter().for_each(|blocks| is_refused |= self.runs.push(blocks).is_err());
        }
        if is_refused { self.runs.spill(self.footprint()).await } else { Ok(()) }
    }

    /// Moves all rows to disk, unless the pool cannot hold even the one batch that it refused.
    async fn free_memory(&mut self, execution: &Execution, refusal: DataFusionError) -> ExecResult<()> {
        if self.unsorted.is_one_batch() && !self.runs.has_runs_in_memory() {
            return Err(ExecError::PoolExhausted(refusal));
        }
        check_can_spill(execution)?;
        self.sort_all().await?;
        self.runs.spill(self.footprint()).await
    }
}

/// Fails in DataFusion's own words, before any work is done in vain.
fn check_can_spill(execution: &Execution) -> ExecResult<()> {
    let disks = &execution.context.runtime_env().disk_manager;
    let refused = (!execution.can_spill()).then(|| disks.create_tmp_file("Sorting"));
    refused.transpose().map(drop).map_err(ExecError::PoolExhausted)
}
