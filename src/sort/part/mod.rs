//! Rows on the host, and how they are cut into parts that fit the device.

mod rows;
mod splitter;
#[cfg(test)]
mod tests;

use datafusion::arrow::array::RecordBatch;

pub use self::rows::Rows;
use self::splitter::Runs;
use super::{SortKey, SortResult};

/// Rows to sort: one stretch in any order, or several runs that are each in order. Rows that tie keep
/// the order in which they stand here.
#[derive(Clone, Default)]
pub struct Part {
    pub runs: Vec<Rows>,
}

impl Part {
    pub fn of(rows: Rows) -> Self {
        Self { runs: vec![rows] }
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(Rows::len).sum()
    }

    /// The device memory that its sort needs.
    pub fn footprint(&self) -> usize {
        self.runs.iter().map(Rows::footprint).sum()
    }

    pub fn batches(&self) -> impl Iterator<Item = RecordBatch> {
        self.runs.iter().flat_map(Rows::batches)
    }

    pub fn joined(&self) -> Rows {
        Rows::joined(&self.runs)
    }

    /// Takes rows of nearly `footprint`, and at least one unless it is empty. Of several runs it takes
    /// the first in order, knowing that the `unfinished` ones, which are not empty, will get more.
    pub fn take_first(
        &mut self,
        footprint: usize,
        keys: &[SortKey],
        unfinished: impl Iterator<Item = usize>,
    ) -> SortResult<Self> {
        let runs = Runs { runs: &self.runs, keys };
        let cuts = runs.cut(footprint, runs.settled(unfinished)?)?;
        let taken = self.runs.iter_mut().zip(cuts).filter(|(_, rows)| *rows > 0).map(|(run, rows)| run.take(rows));
        Ok(Self { runs: taken.collect() })
    }
}
