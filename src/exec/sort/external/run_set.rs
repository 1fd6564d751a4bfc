//! The runs of one sort, and the merges that keep their number and their memory down.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_plan::SpillManager;

use super::jobs::{Destination, JobRunner};
use super::merge::Merge;
use super::runs::{HostRun, SortedRun};
use crate::exec::download::Output;
use crate::exec::execution::Execution;
use crate::exec::execution::{ExecError, ExecResult};
use crate::exec::memory::DiskWriter;
use crate::exec::memory::{Charge, MemoryAccount};
use crate::exec::runtime::Batches;

/// A range has a slice of every run. Slices smaller than this cost more than a further pass does.
const MIN_SLICE_FOOTPRINT: usize = 64 << 10;
const FAN_IN: Range<usize> = 8..1024;
/// Each open file has a descriptor, and a task that reads it.
const MAX_FILES_TO_MERGE: usize = 256;
/// One thread writes or reads a file at a fraction of the device's pace, so the blocks of a run are
/// dealt out to this many files...
const STRIPES: usize = 4;
/// ...unless memory is so short that parts are smaller than this.
const MIN_FOOTPRINT_TO_STRIPE: usize = 4 << 20;

/// In its methods, `footprint` is the size of a part or a range. After an error, only [`Self::into_unsorted`] may be called.
pub struct RunSet {
    runner: Arc<JobRunner>,
    account: Arc<MemoryAccount>,
    spills: SpillManager,
    limit: Option<usize>,
    max_open_files: usize,
    /// In the order of their input. Those on disk come first.
    runs: Vec<SortedRun>,
    /// The merge that makes the output, or one that has failed.
    merge: Option<Merge>,
    /// Covers the readers of the runs on disk.
    readers: Charge,
}

impl RunSet {
    pub fn new(execution: &Execution, runner: &Arc<JobRunner>, limit: Option<usize>) -> Self {
        let runtime = execution.context.runtime_env();
        let compression = execution.context.session_config().spill_compression();
        let max_open_files = match runtime.disk_manager.max_spill_merge_fan_in() {
            0 => MAX_FILES_TO_MERGE,
            configured => configured.min(MAX_FILES_TO_MERGE),
        };
        let spills = SpillManager::new(runtime, execution.metrics.spill_metrics(), Arc::clone(&runner.run_schema));
        Self {
            runner: Arc::clone(runner),
            account: Arc::clone(&execution.account),
            spills: spills.with_compression_type(compression).with_batch_read_buffer_capacity(1),
            limit,
            max_open_files,
            runs: Vec::new(),
            merge: None,
            readers: execution.account.charge(),
        }
    }

    /// Adds a run in memory. It is kept even if the pool refuses it.
    pub fn push(&mut self, blocks: Vec<RecordBatch>) -> Result<()> {
        let mut run = HostRun::new(&self.account);
        let charged = run.append(blocks);
        self.runs.push(SortedRun::Host(run));
        charged
    }

    pub fn memory(&self) -> usize {
        self.runs.iter().map(SortedRun::memory).sum()
    }

    pub fn runs_on_disk(&self) -> usize {
        self.runs.partition_point(|run| run.on_disk().is_some())
    }

    pub fn has_runs_in_memory(&self) -> bool {
        self.runs_on_disk() < self.runs.len()
    }

    /// Merges all runs in memory into one on disk.
    pub async fn spill(&mut self, footprint: usize) -> ExecResult<()> {
        if self.has_runs_in_memory() {
            let first = self.runs_on_disk();
            self.merge_down(first, fan_in(footprint), Destination::Host, footprint).await?;
            self.merge_into_one(first..self.runs.len(), Destination::Disk, footprint).await?;
        }
        Ok(())
    }

    /// Starts the last merge, after any passes that it takes to get the runs down to its fan-in.
    pub async fn start_output(&mut self, output: Output, footprint: usize) -> ExecResult<()> {
        let (fan_in, destination) = match self.runs_on_disk() {
            0 => (fan_in(footprint), Destination::Host),
            _ => (self.reserve_readers(footprint)?, Destination::Disk),
        };
        self.merge_down(0, fan_in, destination, footprint).await?;
        self.merge = Some(Merge::new(&self.runner, mem::take(&mut self.runs), Destination::Output(output), self.limit));
        Ok(())
    }

    pub async fn next_output(&mut self, footprint: usize) -> ExecResult<Option<Vec<RecordBatch>>> {
        let Some(merge) = &mut self.merge else { return Ok(None) };
        merge.next(footprint).await
    }

    /// The blocks of all rows that have not been returned.
    pub fn into_unsorted(self) -> impl Iterator<Item = Batches> {
        let runs = self.runs.into_iter().map(SortedRun::into_stream);
        runs.chain(self.merge.into_iter().flat_map(Merge::into_unsorted))
    }

    /// Charges the readers of as many runs on disk as one merge can take, and returns how many that is.
    fn reserve_readers(&mut self, footprint: usize) -> ExecResult<usize> {
        let on_disk = || self.runs.iter().filter_map(SortedRun::on_disk);
        let memory = on_disk().map(|run| run.memory_to_read()).max().unwrap_or(1);
        let by_files = self.max_open_files / on_disk().map(|run| run.files().max(1)).max().unwrap_or(1);
        let by_memory = self.account.share() / 4 / memory;
        let mut fan_in = fan_in(footprint).min(by_files).min(by_memory).max(2);
        loop {
            match self.readers.try_resize(fan_in.min(self.runs.len()) * memory) {
                Ok(()) => return Ok(fan_in),
                Err(refusal) if fan_in == 2 => return Err(ExecError::PoolExhausted(refusal)),
                Err(_) => fan_in = (fan_in / 2).max(2),
            }
        }
    }

    /// Merges up to `fan_in` neighbours at a time among the runs from `first` on, until one merge can take those.
    async fn merge_down(&mut self, first: usize, fan_in: usize, to: Destination, footprint: usize) -> ExecResult<()> {
        let mut start = first;
        while let Some(excess @ 1..) = (self.runs.len() - first).checked_sub(fan_in) {
            if start + 1 >= self.runs.len() {
                start = first;
            }
            let count = fan_in.min(excess + 1).min(self.runs.len() - start);
            self.merge_into_one(start..start + count, to.clone(), footprint).await?;
            start += 1;
        }
        Ok(())
    }

    /// If it fails, the rows that it has merged are a run, and the others are in `self.merge`.
    async fn merge_into_one(&mut self, runs: Range<usize>, to: Destination, footprint: usize) -> ExecResult<()> {
        let stripes = if footprint < MIN_FOOTPRINT_TO_STRIPE { 1 } else { STRIPES };
        // If there is no disk, the stock sort gets its turn: it may need none, and says so in its own words if not.
        let writer = matches!(to, Destination::Disk).then(|| DiskWriter::create(&self.spills, stripes));
        let mut writer = writer.transpose().map_err(ExecError::PoolExhausted)?;
        let place = runs.start;
        let mut in_memory = HostRun::new(&self.account);
        let merge = self.merge.insert(Merge::new(&self.runner, self.runs.drain(runs).collect(), to, self.limit));
        let outcome = loop {
            match (merge.next(footprint).await, &mut writer) {
                (Ok(Some(blocks)), Some(writer)) => writer.append(blocks).await?,
                // A refusal by the pool is ignored: the runs that go in free as much memory as the new one takes.
                (Ok(Some(blocks)), None) => _ = in_memory.append(blocks),
                (end, _) => break end,
            }
        };
        let merged = match writer {
            Some(writer) => SortedRun::Disk(writer.finish().await?),
            None => SortedRun::Host(in_memory),
        };
        self.runs.insert(place, merged);
        outcome.map(|_| self.merge = None)
    }
}

/// The most runs that one merge takes.
fn fan_in(footprint: usize) -> usize {
    (footprint / MIN_SLICE_FOOTPRINT).clamp(FAN_IN.start, FAN_IN.end)
}
