//! Runs in DataFusion's spill files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_plan::SpillManager;
use futures::future::try_join_all;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::exec::runtime::Batches;
use crate::exec::runtime::blocking;

/// The buffers of DataFusion's reader of one file.
const READER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct DiskRun {
    manager: SpillManager,
    /// Block `i` is in file `i % files.len()`.
    files: Vec<Arc<dyn SpillFile>>,
    pub rows: usize,
    largest_block: usize,
}

impl DiskRun {
    pub fn files(&self) -> usize {
        self.files.len()
    }

    /// Each file has a reader, a block that is being decoded and one that waits. One more block is being merged.
    pub fn memory_to_read(&self) -> usize {
        self.files.len() * (READER_BYTES + 2 * self.largest_block) + self.largest_block
    }

    /// Opens the files when it is first polled.
    pub fn read(self) -> Batches {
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
    /// The run's blocks are dealt out to this many files.
    pub fn create(manager: &SpillManager, stripes: usize) -> Result<Self> {
        let create = |_| {
            let file = manager.create_in_progress_file("Sorting")?;
            Ok(erase(file, |file, block| file.append_batch(block), |file| file.finish()))
        };
        let stripes = (0..stripes).map(create);
        let run = DiskRun { manager: manager.clone(), files: Vec::new(), rows: 0, largest_block: 0 };
        Ok(Self { run, stripes: stripes.collect::<Result<_>>()?, blocks: 0 })
    }

    pub async fn append(&mut self, blocks: Vec<RecordBatch>) -> Result<()> {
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

    pub async fn finish(mut self) -> Result<DiskRun> {
        blocking(move || {
            for stripe in &mut self.stripes {
                self.run.files.extend(stripe.finish()?);
            }
            Ok(self.run)
        })
        .await
    }
}
