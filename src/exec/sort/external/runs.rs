//! Sorted runs, in memory or on disk.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;

use crate::exec::memory::DiskRun;
use crate::exec::memory::{Charge, MemoryAccount};
use crate::exec::runtime::{Batches, batches_of, holding};

pub enum SortedRun {
    Host(HostRun),
    Disk(DiskRun),
}

pub struct HostRun {
    pub blocks: Vec<RecordBatch>,
    /// Blocks may share buffers, which count once.
    counter: RecordBatchMemoryCounter,
    /// Less than the blocks' memory if the pool has refused.
    pub charge: Charge,
}

impl HostRun {
    pub fn new(account: &Arc<MemoryAccount>) -> Self {
        Self { blocks: Vec::new(), counter: RecordBatchMemoryCounter::new(), charge: account.charge() }
    }

    /// The blocks are appended even if the pool refuses them.
    pub fn append(&mut self, blocks: Vec<RecordBatch>) -> Result<()> {
        blocks.iter().for_each(|block| _ = self.counter.count_batch(block));
        self.blocks.extend(blocks);
        self.charge.try_resize(self.counter.memory_usage())
    }

    /// Element `n` is the memory that the last `n` blocks keep alive.
    pub fn memory_of_last_blocks(&self) -> Vec<usize> {
        let mut counter = RecordBatchMemoryCounter::new();
        let from_the_end = self.blocks.iter().rev().map(|block| {
            counter.count_batch(block);
            counter.memory_usage()
        });
        [0].into_iter().chain(from_the_end).collect()
    }
}

impl SortedRun {
    pub fn on_disk(&self) -> Option<&DiskRun> {
        match self {
            Self::Host(_) => None,
            Self::Disk(run) => Some(run),
        }
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Host(run) => run.counter.memory_usage(),
            Self::Disk(_) => 0,
        }
    }

    pub fn into_stream(self) -> Batches {
        match self {
            Self::Host(run) => holding(batches_of(run.blocks), run.charge),
            Self::Disk(run) => run.read(),
        }
    }
}
