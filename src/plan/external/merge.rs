//! Merges runs: splitters cut them into ranges that fit the device, and each range is one job.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_datafusion_err};
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::jobs::{Destination, Job, Pipeline, Runner};
use super::runs::SortedRun;
use crate::plan::memory::Charge;
use crate::plan::workers::Stop;
use crate::plan::{Batches, batches_of};
use crate::sort::{Part, Rows};

/// Where the rows of one run come from.
enum Source {
    /// All are loaded. The charge falls as the blocks go.
    Host {
        charge: Charge,
        bytes_per_block: usize,
    },
    Disk {
        blocks: Batches,
        unread_rows: usize,
    },
}

impl Source {
    /// Reads until `loaded` has more than `footprint`, or the whole run.
    async fn load(&mut self, loaded: &mut Rows, footprint: usize) -> Result<()> {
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
    runner: Arc<Runner>,
    destination: Destination,
    /// The rows of each run that are in memory and in no range yet.
    loaded: Part,
    sources: Vec<Source>,
    pipeline: Pipeline,
    /// What a limit admits beyond the ranges that have started.
    limit: Option<usize>,
}

impl Merge {
    /// Rows that tie keep the order of `runs`.
    pub fn new(runner: &Arc<Runner>, runs: Vec<SortedRun>, destination: Destination, limit: Option<usize>) -> Self {
        let open = |run: SortedRun| match run {
            SortedRun::Host(run) => {
                let bytes_per_block = run.memory.div_ceil(run.blocks.len().max(1));
                (run.blocks.into_iter().collect(), Source::Host { charge: run.charge, bytes_per_block })
            }
            on_disk => (Rows::default(), Source::Disk { unread_rows: on_disk.rows(), blocks: on_disk.into_stream() }),
        };
        let (runs, sources) = runs.into_iter().map(open).unzip();
        Self {
            runner: Arc::clone(runner),
            destination,
            loaded: Part { runs },
            sources,
            pipeline: Pipeline::default(),
            limit,
        }
    }

    /// The next range, sorted. After an error, only [`Self::into_unsorted`] may be called.
    pub async fn next(&mut self, room: usize) -> Result<Option<Vec<RecordBatch>>, Stop> {
        while !self.pipeline.is_full() && self.limit != Some(0) {
            let footprint = room.min(self.runner.footprint());
            let range = self.cut_range(footprint).await?;
            let (rows, limit) = (range.len(), self.limit);
            if rows == 0 {
                break;
            }
            self.limit = limit.map(|limit| limit.saturating_sub(rows));
            self.pipeline.start(&self.runner, Job::of_range(range, self.destination, limit, footprint));
        }
        Ok(self.pipeline.next().await?.map(|finished| finished.pieces.into_iter().flatten().collect()))
    }

    async fn cut_range(&mut self, footprint: usize) -> Result<Part, Stop> {
        // Twice their share, since a range ends where the first of the runs has no more loaded.
        let window = 2 * footprint / self.sources.len().max(1);
        let unfinished = self.sources.iter_mut().zip(&mut self.loaded.runs).filter(|(source, _)| source.has_unread());
        try_join_all(unfinished.map(|(source, loaded)| source.load(loaded, window)).collect::<Vec<_>>()).await?;

        let unfinished = (0..self.sources.len()).filter(|&run| self.sources[run].has_unread());
        let range = self.loaded.take_first(footprint, &self.runner.keys.columns, unfinished)?;
        for (source, loaded) in self.sources.iter_mut().zip(&self.loaded.runs) {
            if let Source::Host { charge, bytes_per_block } = source {
                charge.shrink_to(*bytes_per_block * loaded.batch_count());
            }
        }
        Ok(range)
    }

    /// All rows that [`Self::next`] has not returned.
    pub fn into_unsorted(mut self) -> Vec<Batches> {
        let mut streams = vec![batches_of(self.pipeline.take_rows())];
        streams.extend(self.loaded.runs.iter().map(|rows| batches_of(rows.batches().collect())));
        streams.extend(self.sources.into_iter().filter_map(|source| match source {
            Source::Host { .. } => None,
            Source::Disk { blocks, .. } => Some(blocks),
        }));
        streams
    }
}
