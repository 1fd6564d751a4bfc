//! Rows on the host, and how they are cut into parts that fit the device.

mod queue;
mod splitter;
#[cfg(test)]
mod tests;

use arrow::array::RecordBatch;

pub use self::queue::{RowQueue, partition_point};
use self::splitter::Runs;
use super::error::TableResult;
use super::key::SortKey;

/// Rows to sort: one stretch in any order, or several runs that are each in order. Rows that tie keep
/// the order in which they stand here.
#[derive(Clone, Default)]
pub struct Part {
    pub runs: Vec<RowQueue>,
}

impl Part {
    pub fn of(rows: RowQueue) -> Self {
        Self { runs: vec![rows] }
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(RowQueue::len).sum()
    }

    /// The device memory that its sort needs.
    pub fn footprint(&self) -> usize {
        self.runs.iter().map(RowQueue::footprint).sum()
    }

    pub fn batches(&self) -> impl Iterator<Item = RecordBatch> {
        self.runs.iter().flat_map(RowQueue::batches)
    }

    pub fn joined(&self) -> RowQueue {
        RowQueue::joined(&self.runs)
    }

    /// The row at which each run starts, and then the number of rows.
    pub fn run_bounds(&self) -> Vec<u32> {
        let mut bounds = vec![0];
        self.runs.iter().for_each(|run| bounds.push(bounds[bounds.len() - 1] + run.len() as u32));
        bounds.dedup();
        bounds
    }

    /// Removes and returns the first rows in order: nearly `footprint` of them, and at least one.
    ///
    /// The `unfinished` runs, none of them empty, will get more rows. No row is taken that those could precede.
    pub fn take_first(
        &mut self,
        footprint: usize,
        keys: &[SortKey],
        unfinished: impl Iterator<Item = usize>,
    ) -> TableResult<Self> {
        let runs = Runs { runs: &self.runs, keys };
        let cuts = runs.cut(footprint, runs.settled(unfinished)?)?;
        let taken = self.runs.iter_mut().zip(cuts).filter(|(_, rows)| *rows > 0).map(|(run, rows)| run.take(rows));
        Ok(Self { runs: taken.collect() })
    }
}
