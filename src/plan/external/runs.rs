//! Sorted runs, in memory or in DataFusion's spill files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_plan::SpillManager;
use futures::future::try_join_all;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::plan::memory::{Account, Charge};
use crate::plan::workers::{Stop, blocking};
use crate::plan::{Batches, batches_of};

/// One thread writes or reads a file at a fraction of the device's pace, so the blocks of a run are
/// dealt out to this many files...
const STRIPES: usize = 4;
/// ...unless memory is so short that parts are smaller than this.
const MIN_FOOTPRINT_TO_STRIPE: usize = 4 << 20;
/// The buffers of DataFusion's reader of one file.
const READER_BYTES: usize = 256 << 10;

pub enum SortedRun {
    Host(HostRun),
    Disk(DiskRun),
}

pub struct HostRun {
    pub blocks: Vec<RecordBatch>,
    pub memory: usize,
    /// Less than `memory` if the pool refused.
    pub charge: Charge,
}

impl HostRun {
    pub fn new(account: &Arc<Account>) -> Self {
        Self { blocks: Vec::new(), memory: 0, charge: account.charge() }
    }

    /// The blocks are appended even if the pool refuses them.
    pub fn append(&mut self, blocks: Vec<RecordBatch>) -> Result<()> {
        let mut counter = RecordBatchMemoryCounter::new();
        self.memory += blocks.iter().map(|block| counter.count_batch(block)).sum::<usize>();
        self.blocks.extend(blocks);
        self.charge.try_resize(self.memory)
    }
}

pub struct DiskRun {
    manager: SpillManager,
    /// Block `i` is in file `i % files.len()`.
    files: Vec<Arc<dyn SpillFile>>,
    rows: usize,
    largest_block: usize,
}

impl DiskRun {
    pub fn files(&self) -> usize {
        self.files.len()
    }

    /// For each file a block that is decoded and one that waits, and the block that is being merged.
    pub fn memory_to_read(&self) -> usize {
        self.files.len() * (READER_BYTES + 2 * self.largest_block) + self.largest_block
    }

    /// Opens the files when it is first polled.
    fn read(self) -> Batches {
        let open = async move {
            let readers = self.files.into_iter().map(|file| self.manager.read_spill_as_stream(file, None));
            let next = async |(mut readers, block): (Vec<SendableRecordBatchStream>, usize)| -> Result<_> {
                let Some(stripe) = block.checked_rem(readers.len()) else { return Ok(None) };
                Ok(readers[stripe].try_next().await?.map(|batch| (batch, (readers, block + 1))))
            };
            Ok(stream::try_unfold((readers.collect::<Result<_>>()?, 0), next))
        };
        open.try_flatten_stream().boxed()
    }
}

impl SortedRun {
    pub fn rows(&self) -> usize {
        match self {
            Self::Host(run) => run.blocks.iter().map(RecordBatch::num_rows).sum(),
            Self::Disk(run) => run.rows,
        }
    }

    pub fn on_disk(&self) -> Option<&DiskRun> {
        match self {
            Self::Host(_) => None,
            Self::Disk(run) => Some(run),
        }
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Host(run) => run.memory,
            Self::Disk(_) => 0,
        }
    }

    pub fn into_stream(self) -> Batches {
        match self {
            Self::Host(run) => batches_of(run.blocks),
            Self::Disk(run) => run.read(),
        }
    }
}

/// DataFusion's file in progress, whose type cannot be named.
trait FileWriter: Send {
    /// Returns the memory that the block takes when it is read back.
    fn append(&mut self, block: &RecordBatch) -> Result<usize>;
    fn finish(&mut self) -> Result<Option<Arc<dyn SpillFile>>>;
}

impl<File: Send> FileWriter for (File, Append<File>, Finish<File>) {
    fn append(&mut self, block: &RecordBatch) -> Result<usize> {
        self.1(&mut self.0, block)
    }

    fn finish(&mut self) -> Result<Option<Arc<dyn SpillFile>>> {
        self.2(&mut self.0)
    }
}

type Append<File> = fn(&mut File, &RecordBatch) -> Result<usize>;
type Finish<File> = fn(&mut File) -> Result<Option<Arc<dyn SpillFile>>>;

fn erase<File: Send + 'static>(file: File, append: Append<File>, finish: Finish<File>) -> Box<dyn FileWriter> {
    Box::new((file, append, finish))
}

/// A run on its way to disk.
pub struct DiskWriter {
    run: DiskRun,
    stripes: Vec<Box<dyn FileWriter>>,
    blocks: usize,
}

impl DiskWriter {
    /// `footprint` is the size of the sort's parts.
    pub fn create(manager: &SpillManager, footprint: usize) -> Result<Self> {
        let create = |_| {
            let file = manager.create_in_progress_file("Sorting")?;
            Ok(erase(file, |file, block| file.append_batch(block), |file| file.finish()))
        };
        let stripes = (0..if footprint < MIN_FOOTPRINT_TO_STRIPE { 1 } else { STRIPES }).map(create);
        let run = DiskRun { manager: manager.clone(), files: Vec::new(), rows: 0, largest_block: 0 };
        Ok(Self { run, stripes: stripes.collect::<Result<_>>()?, blocks: 0 })
    }

    pub async fn append(&mut self, blocks: Vec<RecordBatch>) -> Result<(), Stop> {
        let mut dealt = vec![Vec::new(); self.stripes.len()];
        for block in blocks {
            self.run.rows += block.num_rows();
            dealt[self.blocks % self.stripes.len()].push(block);
            self.blocks += 1;
        }
        let writes = self.stripes.drain(..).zip(dealt).map(|(mut file, blocks)| {
            blocking(move || {
                let largest =
                    blocks.iter().try_fold(0, |largest: usize, block| file.append(block).map(|it| largest.max(it)))?;
                Ok((file, largest))
            })
        });
        for (file, largest) in try_join_all(writes).await? {
            self.stripes.push(file);
            self.run.largest_block = self.run.largest_block.max(largest);
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<DiskRun, Stop> {
        blocking(move || {
            for stripe in &mut self.stripes {
                self.run.files.extend(stripe.finish()?);
            }
            Ok(self.run)
        })
        .await
    }
}
