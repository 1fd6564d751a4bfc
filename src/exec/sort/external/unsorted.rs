//! Input that is in no run yet.

use std::collections::VecDeque;

use datafusion::arrow::array::RecordBatch;

use crate::exec::batches::{Batches, batches_of, holding};
use crate::exec::input::Group;
use crate::exec::memory::BufferCharges;
use crate::table::RowQueue;

#[derive(Default)]
pub struct UnsortedInput {
    /// The rows that no job has taken.
    pub rows: RowQueue,
    /// Oldest first: each group's charges, and how many of its rows are in no run yet.
    charges: VecDeque<(BufferCharges, usize)>,
}

impl UnsortedInput {
    pub fn push(&mut self, group: Group) {
        group.batches.iter().for_each(|batch| self.rows.push(batch.clone()));
        self.charges.push_back((group.charges, group.size.rows));
    }

    /// The oldest `rows` are in a run now. A group stays charged until all of its rows are.
    pub fn release(&mut self, mut rows: usize) {
        while let Some((_, left)) = self.charges.front_mut().filter(|_| rows > 0) {
            let done = rows.min(*left);
            (*left, rows) = (*left - done, rows - done);
            self.charges.pop_front_if(|(_, left)| *left == 0);
        }
    }

    pub fn memory(&self) -> usize {
        self.charges.iter().map(|(charges, _)| charges.bytes()).sum()
    }

    pub fn is_one_batch(&self) -> bool {
        self.rows.batch_count() == 1 && self.charges.len() == 1
    }

    /// The rows of unfinished jobs, and then the others.
    pub fn into_stream(self, of_jobs: Vec<RecordBatch>) -> Batches {
        holding(batches_of(of_jobs.into_iter().chain(self.rows.into_batches()).collect()), self.charges)
    }
}
