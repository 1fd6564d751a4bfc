//! Input that waits to be taken in parts.

use std::collections::VecDeque;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use super::group::Group;
use crate::exec::memory::BufferCharges;
use crate::exec::runtime::{Batches, batches_of, holding};
use crate::table::RowQueue;

/// Rows stay charged after they are taken from the queue, until they are [released](Self::release).
#[derive(Default)]
pub struct ChargedRows {
    pub rows: RowQueue,
    /// Oldest first: each group's charges, and how many of its rows have not been released.
    charges: VecDeque<(BufferCharges, usize)>,
}

impl ChargedRows {
    pub fn push(&mut self, group: Group) {
        group.batches.iter().for_each(|batch| self.rows.push(batch.clone()));
        self.charges.push_back((group.charges, group.size.rows));
    }

    /// The pool may have refused the newest group so far.
    pub fn try_charge(&self) -> Result<()> {
        self.charges.back().map_or(Ok(()), |(newest, _)| newest.try_charge())
    }

    /// The oldest `rows` are no longer needed. A group stays charged until that holds for all its rows.
    pub fn release(&mut self, mut rows: usize) {
        while let Some((_, left)) = self.charges.front_mut().filter(|_| rows > 0) {
            let done = rows.min(*left);
            *left -= done;
            rows -= done;
            self.charges.pop_front_if(|(_, left)| *left == 0);
        }
    }

    pub fn memory(&self) -> usize {
        self.charges.iter().map(|(charges, _)| charges.bytes()).sum()
    }

    pub fn is_one_batch(&self) -> bool {
        self.rows.batch_count() == 1 && self.charges.len() == 1
    }

    /// The rows that were `taken` and not released, and then the others.
    pub fn into_stream(self, taken: Vec<RecordBatch>) -> Batches {
        holding(batches_of(taken.into_iter().chain(self.rows.into_batches()).collect()), self.charges)
    }
}
