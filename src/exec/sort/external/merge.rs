//! Merges runs: splitters cut them into ranges that fit the device, and each range is one job.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_datafusion_err};
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::jobs::{Destination, Job, JobQueue, JobRunner};
use super::runs::SortedRun;
use crate::exec::execution::ExecResult;
use crate::exec::memory::Charge;
use crate::exec::runtime::{Batches, batches_of, holding};
use crate::table::{Part, RowQueue};

/// Where the rows of one run come from.
enum Source {
    /// All blocks are loaded, and the charge falls as they go into ranges.
    Host {
        charge: Charge,
        memory_of_last_blocks: Vec<usize>,
    },
    Disk {
        blocks: Batches,
        unread_rows: usize,
    },
}

impl Source {
    /// Reads until `loaded` has more than `footprint`, or the whole run.
    async fn load(&mut self, loaded: &mut RowQueue, footprint: usize) -> Result<()> {
        while let Self::Disk { blocks, unread_rows: unread_rows @ 1.. } = self
            && loaded.footprint() <= footprint
        {
            let block = blocks.try_next().await?.filter(|block| block.num_rows() <= *unread_rows);
            let block =
                block.ok_or_else(|| exec_datafusion_err!("a spill file does not hold the rows written to it"))?;
            *unread_rows -= block.num_rows();
            loaded.push(block);
        }
        Ok(())
    }

    fn has_unread(&self) -> bool {
        matches!(self, Self::Disk { unread_rows: 1.., .. })
    }
}

pub struct Merge {
    runner: Arc<JobRunner>,
    destination: Destination,
    /// The rows of each run that are in memory and in no range yet.
    loaded: Part,
    sources: Vec<Source>,
    jobs: JobQueue,
    /// The rows that a limit still admits after the ranges that have started.
    limit: Option<usize>,
}

impl Merge {
    /// Rows that tie keep the order of `runs`.
    pub fn new(runner: &Arc<JobRunner>, runs: Vec<SortedRun>, destination: Destination, limit: Option<usize>) -> Self {
        let open = |run: SortedRun| match run {
            SortedRun::Host(run) => {
                let source = Source::Host { memory_of_last_blocks: run.memory_of_last_blocks(), charge: run.charge };
                (run.blocks.into_iter().collect(), source)
            }
            SortedRun::Disk(run) => (RowQueue::default(), Source::Disk { unread_rows: run.rows, blocks: run.read() }),
        };
        let (runs, sources) = runs.into_iter().map(open).unzip();
        Self {
            runner: Arc::clone(runner),
            destination,
            loaded: Part { runs },
            sources,
            jobs: JobQueue::default(),
            limit,
        }
    }

    /// The next range, sorted. After an error, only [`Self::into_unsorted`] may be called.
    pub async fn next(&mut self, footprint: usize) -> ExecResult<Option<Vec<RecordBatch>>> {
        while !self.jobs.is_full() && self.limit != Some(0) {
            let footprint = footprint.min(self.runner.footprint());
            let range = self.cut_range(footprint).await?;
            let rows = range.len();
            let limit = self.limit;
            if rows == 0 {
                break;
            }
            self.limit = limit.map(|limit| limit.saturating_sub(rows));
            self.jobs.start(&self.runner, Job::of_range(range, self.destination.clone(), limit, footprint));
        }
        Ok(self.jobs.next().await?.map(|finished| finished.pieces.into_iter().flatten().collect()))
    }

    async fn cut_range(&mut self, footprint: usize) -> ExecResult<Part> {
        // A range ends where any run has no more rows loaded, so each loads twice its share of one.
        let window = 2 * footprint / self.sources.len().max(1);
        let unfinished = self.sources.iter_mut().zip(&mut self.loaded.runs).filter(|(source, _)| source.has_unread());
        try_join_all(unfinished.map(|(source, loaded)| source.load(loaded, window)).collect::<Vec<_>>()).await?;

        let unfinished = (0..self.sources.len()).filter(|&run| self.sources[run].has_unread());
        let range = self.loaded.take_first(footprint, &self.runner.request.keys, unfinished)?;
        for (source, loaded) in self.sources.iter_mut().zip(&self.loaded.runs) {
            if let Source::Host { charge, memory_of_last_blocks } = source {
                charge.shrink_to(memory_of_last_blocks[loaded.batch_count()]);
            }
        }
        Ok(range)
    }

    /// All rows that [`Self::next`] has not returned.
    pub fn into_unsorted(mut self) -> Vec<Batches> {
        let mut streams = vec![batches_of(self.jobs.take_rows())];
        for (loaded, source) in self.loaded.runs.into_iter().zip(self.sources) {
            let loaded = batches_of(loaded.into_batches().collect());
            match source {
                Source::Host { charge, .. } => streams.push(holding(loaded, charge)),
                Source::Disk { blocks, .. } => streams.extend([loaded, blocks]),
            }
        }
        streams
    }
}
