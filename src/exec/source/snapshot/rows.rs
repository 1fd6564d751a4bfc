//! The batches, and what is known of them.

use std::iter;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::MemTable;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, DataFusionError, Result, Statistics};

use crate::table::{ResidentColumns, in_parallel};

/// One thread looks at this many batches in one go.
const BATCHES_PER_TASK: usize = 128;

/// It never changes, so a query that has one is safe from `INSERT` and `DROP`.
pub struct Snapshot {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    /// The batches of each of the table's partitions.
    pub partitions: Arc<[Range<usize>]>,
    /// The rows before each batch, and then all.
    pub row_starts: Vec<usize>,
    /// By column.
    totals: Vec<ColumnTotals>,
    /// Absent unless the table is to be kept on the GPU.
    resident: Option<OnceLock<ResidentColumns>>,
}

#[derive(Clone, Copy, Default)]
struct ColumnTotals {
    bytes: usize,
    nulls: usize,
}

impl Snapshot {
    /// Of only these `columns` of a table.
    pub fn new(schema: &Schema, columns: &[usize], partitions: &[&[RecordBatch]]) -> Result<Self> {
        let schema = schema.project(columns)?;
        let tasks = partitions.iter().flat_map(|batches| batches.chunks(BATCHES_PER_TASK)).collect::<Vec<_>>();
        let work = |batches: &[RecordBatch]| {
            // A copy, so that the threads do not all count references to one.
            let schema = Arc::new(schema.clone());
            let mut totals = vec![ColumnTotals::default(); columns.len()];
            let batches =
                batches.iter().map(|batch| pick_columns(batch, columns, &schema)).collect::<Result<Vec<_>>>()?;
            for (array, total) in batches.iter().flat_map(|batch| batch.columns().iter().zip(0..)) {
                totals[total].bytes += array.get_array_memory_size();
                totals[total].nulls += array.logical_null_count();
            }
            Ok::<_, DataFusionError>((batches, totals))
        };
        let done = for_each_task(tasks, partitions.iter().map(|batches| batches.len()).sum(), work)?;

        let mut batches = Vec::new();
        let mut totals = vec![ColumnTotals::default(); columns.len()];
        for (more_batches, more) in done {
            batches.extend(more_batches);
            for (total, more) in totals.iter_mut().zip(more) {
                *total = ColumnTotals { bytes: total.bytes + more.bytes, nulls: total.nulls + more.nulls };
            }
        }
        let batch_starts = starts_of(partitions.iter().map(|batches| batches.len()));
        Ok(Self {
            schema: Arc::new(schema),
            partitions: batch_starts.windows(2).map(|ends| ends[0]..ends[1]).collect(),
            row_starts: starts_of(batches.iter().map(RecordBatch::num_rows)),
            batches,
            totals,
            resident: None,
        })
    }

    pub fn kept_on_gpu(self) -> Self {
        Self { resident: Some(OnceLock::new()), ..self }
    }

    pub fn is_kept_on_gpu(&self) -> bool {
        self.resident.is_some()
    }

    pub fn resident(&self) -> Option<&ResidentColumns> {
        Some(self.resident.as_ref()?.get_or_init(|| ResidentColumns::new(Arc::clone(&self.schema), &self.batches)))
    }

    pub fn device_bytes(&self, column: usize) -> usize {
        self.resident.as_ref().and_then(OnceLock::get).map_or(0, |resident| resident.device_bytes(column))
    }

    pub fn rows(&self) -> usize {
        self.row_starts[self.batches.len()]
    }

    /// Whether it has all columns of these very batches. It holds its arrays, so no other can have their addresses.
    pub fn is_of(&self, partitions: &[&[RecordBatch]]) -> bool {
        let is_same = |(ours, theirs): (&RecordBatch, &RecordBatch)| {
            ours.num_rows() == theirs.num_rows()
                && iter::zip(ours.columns(), theirs.columns()).all(|(a, b)| Arc::ptr_eq(a, b))
        };
        if !self.partitions.iter().map(Range::len).eq(partitions.iter().map(|batches| batches.len())) {
            return false;
        }
        // Each batch misses the cache, so several threads share a large table.
        let tasks = iter::zip(self.partitions.iter(), partitions).flat_map(|(ours, theirs)| {
            iter::zip(self.batches[ours.clone()].chunks(BATCHES_PER_TASK), theirs.chunks(BATCHES_PER_TASK))
        });
        let compare = |(ours, theirs)| iter::zip(ours, theirs).all(is_same).then_some(()).ok_or(());
        for_each_task(tasks.collect(), self.batches.len(), compare).is_ok()
    }

    /// For all batches, they are those of DataFusion's own scan.
    pub fn statistics(&self, columns: &[usize], batches: Range<usize>) -> Statistics {
        let rows = self.row_starts[batches.end] - self.row_starts[batches.start];
        let share = |total: usize| match total == 0 || rows == self.rows() {
            true => Precision::Exact(total),
            false => Precision::Inexact((total as f64 * rows as f64 / self.rows() as f64) as usize),
        };
        let of_column =
            |&column: &usize| ColumnStatistics::new_unknown().with_null_count(share(self.totals[column].nulls));
        Statistics {
            num_rows: Precision::Exact(rows),
            total_byte_size: share(columns.iter().map(|&column| self.totals[column].bytes).sum()),
            column_statistics: columns.iter().map(of_column).collect(),
        }
    }
}

/// Calls `read` while no partition of `table` can change.
pub async fn read_partitions<T>(table: &MemTable, read: impl FnOnce(&[&[RecordBatch]]) -> T) -> T {
    let mut locked = Vec::new();
    // In order, since two readers that each held what the other wants could both be queued behind writers.
    for partition in &table.batches {
        locked.push(partition.read().await);
    }
    read(&locked.iter().map(|batches| batches.as_slice()).collect::<Vec<_>>())
}

/// Runs the tasks, on several threads if they cover many `batches`.
fn for_each_task<T: Send, U: Send, E: Send>(
    tasks: Vec<T>,
    batches: usize,
    work: impl Fn(T) -> Result<U, E> + Sync + Send,
) -> Result<Vec<U>, E> {
    if batches <= BATCHES_PER_TASK { tasks.into_iter().map(work).collect() } else { in_parallel(tasks, work) }
}

/// The sum before each length, and then that of all.
fn starts_of(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let sums = lengths.scan(0, |sum, length| {
        *sum += length;
        Some(*sum)
    });
    iter::once(0).chain(sums).collect()
}

/// Unlike `RecordBatch::project`, it makes no schema for each batch.
pub fn pick_columns(batch: &RecordBatch, kept: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = kept.iter().filter_map(|&index| batch.columns().get(index).cloned()).collect();
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    // A batch that differs from its table's schema keeps its own, as it does in the stock scan.
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &rows).or_else(|_| batch.project(kept))?)
}
