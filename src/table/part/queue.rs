//! A queue of rows, numbered across the batches that hold them.

use std::collections::VecDeque;

use arrow::array::RecordBatch;

use crate::table::size::InputSize;

#[derive(Clone)]
struct Block {
    batch: RecordBatch,
    /// The rows and the footprint of all that was pushed before it.
    first_row: usize,
    footprint_before: usize,
    footprint: usize,
}

impl Block {
    fn end_row(&self) -> usize {
        self.first_row + self.batch.num_rows()
    }

    /// The block's rows from `start` on, or `None` if that is all of them.
    fn rows_from(&self, start: usize) -> Option<RecordBatch> {
        (start > self.first_row).then(|| self.batch.slice(start - self.first_row, self.end_row() - start))
    }
}

/// Row 0 is the first that is still in the queue. A batch's rows count as equal in size.
#[derive(Clone, Default)]
pub struct RowQueue {
    blocks: VecDeque<Block>,
    /// The number of rows that have left the queue.
    start: usize,
}

/// `value * numerator / denominator`, without overflow.
pub(super) fn scale(value: usize, numerator: usize, denominator: usize) -> usize {
    (value as u128 * numerator as u128 / denominator.max(1) as u128) as usize
}

impl RowQueue {
    pub fn push(&mut self, batch: RecordBatch) {
        let footprint = InputSize::footprint_of(batch.columns(), batch.num_rows());
        self.push_with_footprint(batch, footprint);
    }

    fn push_with_footprint(&mut self, batch: RecordBatch, footprint: usize) {
        let after = |last: &Block| (last.end_row(), last.footprint_before + last.footprint);
        let (first_row, footprint_before) = self.blocks.back().map_or((self.start, 0), after);
        if batch.num_rows() > 0 {
            self.blocks.push_back(Block { batch, first_row, footprint_before, footprint });
        }
    }

    pub fn len(&self) -> usize {
        self.blocks.back().map_or(0, |last| last.end_row() - self.start)
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// The device memory that a sort of all rows needs.
    pub fn footprint(&self) -> usize {
        self.footprint_of_first(self.len())
    }

    pub(super) fn footprint_of_first(&self, rows: usize) -> usize {
        let through = |end: usize| {
            let block = &self.blocks[self.blocks.partition_point(|block| block.end_row() < end)];
            block.footprint_before + scale(block.footprint, end - block.first_row, block.batch.num_rows())
        };
        if rows == 0 { 0 } else { through(self.start + rows) - through(self.start) }
    }

    /// The batch that holds `row`, and its place there.
    pub fn locate(&self, row: usize) -> (&RecordBatch, usize) {
        let row = self.start + row;
        let block = &self.blocks[self.blocks.partition_point(|block| block.end_row() <= row)];
        (&block.batch, row - block.first_row)
    }

    /// The first rows whose footprint is at most `footprint`, or one if there is none.
    pub fn count_within(&self, footprint: usize) -> usize {
        partition_point(1, self.len(), |rows| self.footprint_of_first(rows + 1) <= footprint).min(self.len())
    }

    /// Takes the first rows whose footprint is at most `footprint`, and at least one.
    pub fn take_within(&mut self, footprint: usize) -> Self {
        self.take(self.count_within(footprint))
    }

    /// Consecutive pieces of about equal size, no more than `count`.
    pub fn into_pieces(mut self, count: usize) -> impl Iterator<Item = Self> {
        let shares = (1..=count.max(1)).rev();
        shares.map_while(move |shares| (!self.is_empty()).then(|| self.take_within(self.footprint() / shares)))
    }

    pub fn take(&mut self, rows: usize) -> Self {
        let (mut taken, end) = (Self::default(), self.start + rows);
        while self.start < end {
            let block = &self.blocks[0];
            let (offset, count) = (self.start - block.first_row, block.end_row().min(end) - self.start);
            let footprint = scale(block.footprint, count, block.batch.num_rows());
            self.start += count;
            let used_up = if self.start == block.end_row() { self.blocks.pop_front() } else { None };
            let batch = match used_up {
                Some(block) if offset == 0 => block.batch,
                Some(block) => block.batch.slice(offset, count),
                None => self.blocks[0].batch.slice(offset, count),
            };
            taken.push_with_footprint(batch, footprint);
        }
        taken
    }

    /// The rows of all of `queues`, one after another.
    pub(super) fn joined(queues: &[Self]) -> Self {
        let mut joined = Self::default();
        for queue in queues {
            for (batch, block) in queue.batches().zip(&queue.blocks) {
                let footprint = scale(block.footprint, batch.num_rows(), block.batch.num_rows());
                joined.push_with_footprint(batch, footprint);
            }
        }
        joined
    }

    pub fn into_batches(self) -> impl Iterator<Item = RecordBatch> {
        self.blocks.into_iter().map(move |block| block.rows_from(self.start).unwrap_or(block.batch))
    }

    pub fn batches(&self) -> impl Iterator<Item = RecordBatch> {
        self.blocks.iter().map(|block| block.rows_from(self.start).unwrap_or_else(|| block.batch.clone()))
    }

    /// The batches that the queue still keeps alive.
    pub fn batch_count(&self) -> usize {
        self.blocks.len()
    }
}

impl FromIterator<RecordBatch> for RowQueue {
    fn from_iter<I: IntoIterator<Item = RecordBatch>>(batches: I) -> Self {
        let mut rows = Self::default();
        batches.into_iter().for_each(|batch| rows.push(batch));
        rows
    }
}

/// The first number in `low..high` that is not `before`, where all that are come first.
pub fn partition_point(mut low: usize, mut high: usize, before: impl Fn(usize) -> bool) -> usize {
    while low < high {
        let middle = low.midpoint(high);
        if before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}
