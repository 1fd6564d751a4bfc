//! Writes batches to one file for each partition, in memory that does not grow with the number of partitions.
//!
//! An open file takes about 80 KiB for each column, so only the first partitions get theirs at once. The rows of the others
//! wait in an [`Overflow`], and are written when those files are complete.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use foldhash::fast::RandomState;
use futures::TryStreamExt;

use super::growing_file::{Admitted, GrowingFile, Selection};
use super::output::Output;
use super::overflow::{Overflow, Waiting, partition_keys, partition_values};
use crate::exec::runtime::Batches;

/// The encoder, the dictionary and the codec of one column.
const BYTES_PER_OPEN_COLUMN: usize = 80 << 10;
const MAX_BYTES_OF_OPEN_FILES: usize = 256 << 20;

/// For batches in which the partitions are mixed.
pub async fn write_mixed(output: &mut Output, batches: Batches, context: &Arc<TaskContext>) -> Result<()> {
    let room = output.memory.share().min(MAX_BYTES_OF_OPEN_FILES);
    let most_files = (room / (BYTES_PER_OPEN_COLUMN * output.format.leaves.num_columns().max(1))).max(1);
    let mut inputs = vec![batches];
    while let Some(mut input) = inputs.pop() {
        let mut open = OpenPartitions { files: Vec::new(), by_key: HashMap::default(), most_files };
        let mut overflow = Overflow::new(output, context);
        while let Some(batch) = input.try_next().await? {
            let others = open.write(output, batch.clone()).await?;
            overflow.push(&batch, others).await?;
        }
        // The sort's memory is free for the rest.
        drop(input);
        for file in open.files {
            file.complete(output).await?;
        }
        match overflow.finish().await? {
            Waiting::Grouped(batches) => write_grouped(output, batches).await?,
            Waiting::Buckets(buckets) => inputs.extend(buckets),
        }
    }
    Ok(())
}

/// For batches in which the rows of each partition stand together.
pub async fn write_grouped(output: &mut Output, mut batches: Batches) -> Result<()> {
    let mut current: Option<(Box<[u8]>, GrowingFile)> = None;
    while let Some(batch) = batches.try_next().await? {
        let values = partition_values(&output.names.partitions, &batch);
        let keys = partition_keys(&values)?;
        let rows = Admitted::by(output, batch).await?;
        let mut start = 0;
        while start < keys.num_rows() {
            let key = keys.row(start).data();
            let end = (start..keys.num_rows()).find(|&row| keys.row(row).data() != key).unwrap_or(keys.num_rows());
            if let Some((_, finished)) = current.take_if(|(open, _)| **open != *key) {
                finished.complete(output).await?;
            }
            let (_, file) = match &mut current {
                Some(open) => open,
                None => current.insert((key.into(), GrowingFile::open(output, output.names.folder(&values, start)?))),
            };
            file.push(output, &rows, Selection::Range(start..end)).await?;
            start = end;
        }
    }
    drop(batches);
    match current {
        Some((_, last)) => last.complete(output).await,
        None => Ok(()),
    }
}

struct OpenPartitions {
    files: Vec<GrowingFile>,
    /// The index of a file, by its partition's key.
    by_key: HashMap<Box<[u8]>, usize, RandomState>,
    most_files: usize,
}

impl OpenPartitions {
    /// Returns the rows whose partitions have no file.
    async fn write(&mut self, output: &mut Output, batch: RecordBatch) -> Result<Vec<u32>> {
        let values = partition_values(&output.names.partitions, &batch);
        let mut rows_of_files = vec![Vec::new(); self.files.len()];
        let mut others = Vec::new();
        for (row, key) in partition_keys(&values)?.iter().enumerate() {
            match self.by_key.get(key.data()) {
                Some(&file) => rows_of_files[file].push(row as u32),
                None if self.files.len() == self.most_files => others.push(row as u32),
                None => {
                    self.by_key.insert(key.data().into(), self.files.len());
                    self.files.push(GrowingFile::open(output, output.names.folder(&values, row)?));
                    rows_of_files.push(vec![row as u32]);
                }
            }
        }
        let rows = Admitted::by(output, batch).await?;
        for (file, indices) in self.files.iter_mut().zip(rows_of_files) {
            let is_all = indices.len() == rows.batch.num_rows();
            let selection =
                if is_all { Selection::Range(0..indices.len()) } else { Selection::Indices(indices.into()) };
            file.push(output, &rows, selection).await?;
        }
        Ok(others)
    }
}
