//! The unit in which input is read, charged and uploaded.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use crate::exec::execution::Execution;
use crate::exec::memory::{BufferCharges, BufferRegistry, MemoryAccount};
use crate::exec::runtime::{Batches, batches_of, holding};
use crate::table::{InputSize, Position, SizeEstimator};

/// Consecutive batches of one partition, none of them empty.
pub struct Group {
    /// `None` for rows that have been through the GPU, which precede all that are still to be read.
    pub partition: Option<usize>,
    /// The rows of the partition that came before.
    pub first_row: usize,
    pub batches: Arc<[RecordBatch]>,
    pub size: InputSize,
    pub charges: BufferCharges,
}

impl Group {
    pub(super) fn of_survivors(execution: &Execution, estimator: SizeEstimator, batches: Vec<RecordBatch>) -> Self {
        let mut builder = GroupBuilder::new(&execution.account, estimator);
        batches.into_iter().for_each(|batch| builder.push(batch));
        builder.finish(None, 0)
    }

    pub fn position(&self) -> Position {
        Position { source: self.partition.map_or(0, |partition| partition + 1), row: self.first_row }
    }

    /// The batches stay charged until the stream is dropped.
    pub fn into_stream(self) -> Batches {
        holding(batches_of(self.batches.to_vec()), self.charges)
    }
}

/// Collects the batches of one source into groups.
pub struct GroupBuilder {
    account: Arc<MemoryAccount>,
    estimator: SizeEstimator,
    registry: BufferRegistry,
    batches: Vec<RecordBatch>,
    pub size: InputSize,
    pub charges: BufferCharges,
}

impl GroupBuilder {
    pub fn new(account: &Arc<MemoryAccount>, estimator: SizeEstimator) -> Self {
        Self {
            account: Arc::clone(account),
            estimator,
            registry: BufferRegistry::default(),
            batches: Vec::new(),
            size: InputSize::default(),
            charges: BufferCharges::new(account),
        }
    }

    /// The batch's buffers are counted, but not charged yet.
    pub fn push(&mut self, batch: RecordBatch) {
        if batch.num_rows() > 0 {
            self.size += self.estimator.measure(batch.columns(), batch.num_rows());
            self.registry.add(&batch, &mut self.charges);
            self.batches.push(batch);
        }
    }

    /// Ends the group, and starts the next.
    pub fn finish(&mut self, partition: Option<usize>, first_row: usize) -> Group {
        Group {
            partition,
            first_row,
            batches: self.batches.drain(..).collect(),
            size: std::mem::take(&mut self.size),
            charges: std::mem::replace(&mut self.charges, BufferCharges::new(&self.account)),
        }
    }
}
