//! The sort of an input that is larger than the device's budget or DataFusion's memory pool.
//!
//! Parts of the input become sorted runs in host memory. Whenever the pool is full, those are merged
//! into one run on disk. The output is the merge of all runs. Every sort and merge is on the device.

mod jobs;
mod merge;
mod room;
mod runs;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::DataFusionError;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::Count;
use futures::StreamExt;

use self::jobs::{Destination, Job, Pipeline, Runner};
use self::merge::Merge;
use self::room::Room;
use self::runs::{DiskWriter, HostRun, SortedRun};
use super::cost::CostModel;
use super::in_core::LIMIT_MULTIPLE;
use super::input::{Group, Input};
use super::kept::Kept;
use super::memory::{Charge, Holds};
use super::run::OnDevice;
use super::workers::Stop;
use super::{Batches, batches_of};
use crate::device::DeviceError;
use crate::sort::{Load, Part, Rows};

/// Below this, only an input that fits at once is sorted on the device.
const MIN_DEVICE_BUDGET: usize = 1 << 20;
/// A range has a slice of every run. Slices smaller than this cost more than a further pass does.
const MIN_SLICE_FOOTPRINT: usize = 64 << 10;
const FAN_IN: Range<usize> = 8..1024;
/// Each open file has a descriptor, and a task that reads it.
const MAX_FILES_TO_MERGE: usize = 256;

pub struct External {
    runner: Arc<Runner>,
    spills: SpillManager,
    sorted_runs: Count,
    room: Room,
    /// Set while something is held that the pool refused.
    refusal: Option<DataFusionError>,

    /// Input that no job has yet.
    unsorted: Rows,
    /// What keeps each group charged, and its rows that are in no run yet.
    holds: VecDeque<(Holds, usize)>,
    sorting: Pipeline,
    /// In the order of their input. Those on disk come first.
    runs: Vec<SortedRun>,
    /// The merge that makes the output, or one that failed.
    merge: Option<Merge>,
    /// For the readers of the runs on disk.
    reading: Charge,
}

impl External {
    /// Empties `kept`, if the in-core sort gave up for want of room and sorting in parts pays.
    pub fn take_over(run: &OnDevice, cause: Stop, kept: &mut Kept) -> Result<Self, Stop> {
        let refusal = match cause {
            Stop::PoolExhausted(refusal) => check_can_spill(run).map(|()| Some(refusal))?,
            Stop::Unable(error) if error.is_of_size() => None,
            other => return Err(other),
        };
        let budget = run.tenant.device_budget();
        if budget.bytes < MIN_DEVICE_BUDGET {
            let needed = format!("{budget}, and sorting in parts takes at least {MIN_DEVICE_BUDGET} bytes");
            return Err(DeviceError::OutOfMemory(needed).into());
        }
        let runner = Arc::new(Runner::new(run)?);
        let footprint = Room::largest_footprint(&run.account, runner.footprint());
        let in_part = |amount: usize| (amount as f64 * footprint as f64 / kept.load.footprint() as f64) as usize;
        let part = Load { rows: in_part(kept.load.rows), bytes: in_part(kept.load.bytes) };
        if run.options.min_rows.is_none() && !CostModel::of_plan(&run.options, &run.stock).pays_when_warm(part) {
            let reason =
                format!("the CPU is faster than sorting {} rows at a time, which is what memory allows", part.rows);
            return Err(Stop::Unprofitable(reason));
        }

        let (spill_metrics, sorted_runs) = run.metrics.out_of_core();
        let spills = SpillManager::new(run.context.runtime_env(), spill_metrics, Arc::clone(&runner.run_schema));
        let compression = run.context.session_config().spill_compression();
        let mut external = Self {
            room: Room::new(&run.account, &mut kept.working, runner.footprint()).map_err(Stop::PoolExhausted)?,
            spills: spills.with_compression_type(compression).with_batch_read_buffer_capacity(1),
            runner,
            sorted_runs,
            refusal,
            unsorted: Rows::default(),
            holds: VecDeque::new(),
            sorting: Pipeline::default(),
            runs: Vec::new(),
            merge: None,
            reading: run.account.charge(),
        };
        kept.groups.sort_by_key(|group| group.position);
        kept.groups.drain(..).for_each(|group| external.push(&group));
        Ok(external)
    }

    /// Reads all input, and leaves runs that one merge takes. After an error, only
    /// [`Self::into_unsorted`] may be called.
    pub async fn read(&mut self, run: &OnDevice, input: &mut Input) -> Result<(), Stop> {
        let reading = run.metrics.upload_time.timer();
        loop {
            if let Some(refusal) = self.refusal.take() {
                self.make_room(run, refusal).await?;
            }
            self.sort_unsorted(run, self.footprint()).await?;
            self.cut_down_to_limit(run, input).await?;
            let Some(group) = input.next().await? else { break };
            self.refusal = group.holds.settle().err();
            self.push(&group);
        }
        self.sort_all(run).await?;
        reading.done();

        let _merging = run.metrics.sort_time.timer();
        // The stock sort spills what takes over half of the pool, and its consumers may count on that.
        if self.runs_on_disk() > 0 || (run.can_spill() && !run.account.has_room_for(self.held())) {
            self.spill(run).await?;
        }
        let destination = if self.runs_on_disk() > 0 { Destination::Disk } else { Destination::Host };
        let fan_in = if self.runs_on_disk() > 0 { self.reserve_readers(run)? } else { self.fan_in() };
        self.merge_down(run, 0, fan_in, destination).await?;
        self.merge = Some(Merge::new(&self.runner, mem::take(&mut self.runs), Destination::Output, run.stock.fetch()));
        Ok(())
    }

    /// The next batches of the output. After an error, only [`Self::into_unsorted`] may be called.
    pub async fn next_merged(&mut self) -> Result<Option<Vec<RecordBatch>>, Stop> {
        let Some(merge) = &mut self.merge else { return Ok(None) };
        merge.next(self.room.footprint()).await
    }

    /// All rows that were taken from the input, may be in the output, and have not been returned.
    pub fn into_unsorted(mut self) -> Vec<Batches> {
        let input = [self.sorting.take_rows(), self.unsorted.batches().collect()].map(batches_of);
        let runs = self.runs.into_iter().map(SortedRun::into_stream);
        let sorted = runs.chain(self.merge.into_iter().flat_map(Merge::into_unsorted));
        let without_keys = sorted.map(|blocks| {
            let keys = Arc::clone(&self.runner.keys);
            blocks.map(move |block| keys.remove_from(&block?)).boxed()
        });
        without_keys.chain(input).collect()
    }

    fn push(&mut self, group: &Group) {
        group.batches.iter().for_each(|batch| self.unsorted.push(batch.clone()));
        self.holds.push_back((group.holds.clone(), group.load.rows));
        if !self.room.is_largest(self.runner.footprint()) {
            self.room.try_grow(self.runner.footprint(), self.held());
        }
    }

    /// The size of a part.
    fn footprint(&self) -> usize {
        self.runner.footprint().min(self.room.footprint())
    }

    /// The memory of the rows.
    fn held(&self) -> usize {
        self.holds.iter().map(|(holds, _)| holds.bytes()).chain(self.runs.iter().map(SortedRun::memory)).sum()
    }

    fn runs_on_disk(&self) -> usize {
        self.runs.partition_point(|run| run.on_disk().is_some())
    }

    /// Starts jobs until no more than `leave` is unsorted.
    async fn sort_unsorted(&mut self, run: &OnDevice, leave: usize) -> Result<(), Stop> {
        while !self.unsorted.is_empty() && self.unsorted.footprint() > leave {
            if self.sorting.is_full() {
                self.collect(run, 1).await?;
            }
            let footprint = self.footprint();
            let part = Part::of(self.unsorted.take_within(footprint));
            self.sorting.start(&self.runner, Job::of_input(part, run.stock.fetch(), footprint));
        }
        Ok(())
    }

    async fn sort_all(&mut self, run: &OnDevice) -> Result<(), Stop> {
        self.sort_unsorted(run, 0).await?;
        self.collect(run, usize::MAX).await
    }

    /// Turns the oldest `jobs` into runs. If the pool refuses one, all are waited for and spilled.
    async fn collect(&mut self, run: &OnDevice, mut jobs: usize) -> Result<(), Stop> {
        let mut is_refused = false;
        while (jobs > 0 || is_refused)
            && let Some(mut finished) = self.sorting.next().await?
        {
            jobs = jobs.saturating_sub(1);
            while let Some((_, rows)) = self.holds.front_mut().filter(|_| finished.rows_in > 0) {
                let done = finished.rows_in.min(*rows);
                (*rows, finished.rows_in) = (*rows - done, finished.rows_in - done);
                self.holds.pop_front_if(|(_, rows)| *rows == 0);
            }
            for blocks in finished.pieces {
                let mut sorted = HostRun::new(&run.account);
                is_refused |= sorted.append(blocks).is_err();
                self.runs.push(SortedRun::Host(sorted));
                self.sorted_runs.add(1);
            }
        }
        if is_refused { self.spill(run).await } else { Ok(()) }
    }

    async fn make_room(&mut self, run: &OnDevice, refusal: DataFusionError) -> Result<(), Stop> {
        let holds_only_the_refused_batch =
            self.unsorted.batch_count() == 1 && self.holds.len() == 1 && self.runs.len() == self.runs_on_disk();
        if holds_only_the_refused_batch {
            return Err(Stop::PoolExhausted(refusal));
        }
        check_can_spill(run)?;
        self.sort_all(run).await?;
        self.spill(run).await
    }

    /// Merges all runs in host memory into one on disk.
    async fn spill(&mut self, run: &OnDevice) -> Result<(), Stop> {
        let first = self.runs_on_disk();
        if first < self.runs.len() {
            self.merge_down(run, first, self.fan_in(), Destination::Host).await?;
            self.merge_into_one(run, first..self.runs.len(), Destination::Disk).await?;
        }
        Ok(())
    }

    /// Keeps memory in step with a limit, and not with the input.
    async fn cut_down_to_limit(&mut self, run: &OnDevice, input: &mut Input) -> Result<(), Stop> {
        let (Some(limit), first) = (run.stock.fetch(), self.runs_on_disk()) else { return Ok(()) };
        let rows: usize = self.runs[first..].iter().map(SortedRun::rows).sum();
        if rows > 0 && rows / LIMIT_MULTIPLE >= limit {
            self.merge_down(run, first, 1, Destination::Host).await?;
            if let Some(SortedRun::Host(survivors)) = self.runs.last()
                && let Some(last) = survivors.blocks.last()
            {
                input.tighten_cutoff(&[run.keys.remove_from(last)?])?;
            }
        }
        Ok(())
    }

    fn fan_in(&self) -> usize {
        (self.footprint() / MIN_SLICE_FOOTPRINT).clamp(FAN_IN.start, FAN_IN.end)
    }

    /// Charges the readers of as many runs on disk as one merge can take, and returns how many that is.
    fn reserve_readers(&mut self, run: &OnDevice) -> Result<usize, Stop> {
        let on_disk = || self.runs.iter().filter_map(SortedRun::on_disk);
        let memory = on_disk().map(|run| run.memory_to_read()).max().unwrap_or(1);
        let files = match run.context.runtime_env().disk_manager.max_spill_merge_fan_in() {
            0 => MAX_FILES_TO_MERGE,
            configured => configured.min(MAX_FILES_TO_MERGE),
        };
        let by_files = files / on_disk().map(|run| run.files().max(1)).max().unwrap_or(1);
        let by_memory = run.account.share() / 4 / memory;
        let mut fan_in = self.fan_in().min(by_files).min(by_memory).max(2);
        loop {
            match self.reading.try_resize(fan_in.min(self.runs.len()) * memory) {
                Ok(()) => return Ok(fan_in),
                Err(refusal) if fan_in == 2 => return Err(Stop::PoolExhausted(refusal)),
                Err(_) => fan_in = (fan_in / 2).max(2),
            }
        }
    }

    /// Merges neighbours among the runs from `first` on, until at most `most` of those are left.
    async fn merge_down(&mut self, run: &OnDevice, first: usize, most: usize, to: Destination) -> Result<(), Stop> {
        let fan_in = if to == Destination::Disk { most } else { self.fan_in() };
        let mut start = first;
        while let Some(excess @ 1..) = (self.runs.len() - first).checked_sub(most) {
            if start + 1 >= self.runs.len() {
                start = first;
            }
            let count = fan_in.min(excess + 1).min(self.runs.len() - start);
            self.merge_into_one(run, start..start + count, to).await?;
            start += 1;
        }
        Ok(())
    }

    /// If it fails, the rows that it has merged are a run, and the others are in `self.merge`.
    async fn merge_into_one(&mut self, run: &OnDevice, runs: Range<usize>, to: Destination) -> Result<(), Stop> {
        let (place, room) = (runs.start, self.room.footprint());
        // The stock sort may do without a disk, and says so in its own words if not.
        let writer = (to == Destination::Disk).then(|| DiskWriter::create(&self.spills, self.footprint()));
        let mut writer = writer.transpose().map_err(Stop::PoolExhausted)?;
        let mut in_memory = HostRun::new(&run.account);
        let merge = self.merge.insert(Merge::new(&self.runner, self.runs.drain(runs).collect(), to, run.stock.fetch()));
        let outcome = loop {
            match (merge.next(room).await, &mut writer) {
                (Ok(Some(blocks)), Some(writer)) => writer.append(blocks).await?,
                // The merged runs free as much, so a refusal passes.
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

/// Fails in DataFusion's own words, before any work is done in vain.
fn check_can_spill(run: &OnDevice) -> Result<(), Stop> {
    let refused = (!run.can_spill()).then(|| run.context.runtime_env().disk_manager.create_tmp_file("Sorting"));
    refused.transpose().map(drop).map_err(Stop::PoolExhausted)
}
