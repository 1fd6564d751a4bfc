//! The rows of the partitions that have no open file yet. The rows of each partition stay in their order.
//!
//! They wait in memory while they fit, and are grouped by partition at the end. Otherwise they are dealt to spill files by
//! a hash of their partition, and each of those is then written like a new input.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use foldhash::quality::RandomState;
use futures::{StreamExt, stream};

use super::output::Output;
use super::partition_values::PartitionColumns;
use crate::exec::memory::DiskWriter;
use crate::exec::runtime::{Batches, holding};
use crate::table::{HostRows, ViewBuffers, compact_views, is_overflow};

const BUCKETS: usize = 32;
const MAX_BYTES_IN_MEMORY: usize = 1 << 30;
/// A full pool does not make the spilled batches smaller than a share of this.
const MIN_BYTES_TO_SPILL: usize = 1 << 20;
/// What grouping takes for each row, beside its key.
const BYTES_TO_GROUP_A_ROW: usize = 32;

pub fn partition_values(partitions: &PartitionColumns, batch: &RecordBatch) -> Vec<ArrayRef> {
    partitions.columns.iter().map(|(_, index)| Arc::clone(batch.column(*index))).collect()
}

/// Bytes that are equal where the values are.
pub fn partition_keys(values: &[ArrayRef]) -> Result<Rows> {
    let fields = values.iter().map(|values| SortField::new(values.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(values)?)
}

pub enum Waiting {
    /// The rows of each partition stand together.
    Grouped(Batches),
    /// Each has all rows of some partitions.
    Buckets(Vec<Batches>),
}

pub struct Overflow {
    partitions: PartitionColumns,
    context: Arc<TaskContext>,
    metrics: SpillMetrics,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    most_bytes: usize,
    reservation: MemoryReservation,
    /// Empty until the first spill.
    buckets: Vec<DiskWriter>,
    /// Each overflow has a seed of its own, so that it divides a bucket anew.
    hasher: RandomState,
}

impl Overflow {
    pub fn new(output: &Output, context: &Arc<TaskContext>) -> Self {
        Self {
            partitions: output.names.partitions.clone(),
            context: Arc::clone(context),
            metrics: output.metrics.spills.clone(),
            held: Vec::new(),
            held_bytes: 0,
            most_bytes: output.memory.share().min(MAX_BYTES_IN_MEMORY),
            reservation: output.memory.reservation(),
            buckets: Vec::new(),
            hasher: RandomState::default(),
        }
    }

    pub async fn push(&mut self, batch: &RecordBatch, rows: Vec<u32>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let columns = take_arrays(batch.columns(), &UInt32Array::from(rows), None)?;
        let batch = RecordBatch::try_new(batch.schema(), columns.into_iter().map(compact_views).collect())?;
        self.held_bytes += batch.get_array_memory_size() + BYTES_TO_GROUP_A_ROW * batch.num_rows();
        self.held.push(batch);
        let charged = self.reservation.try_resize(self.held_bytes);
        if !self.context.runtime_env().disk_manager.tmp_files_enabled() {
            return charged;
        }
        let is_full = charged.is_err() || self.held_bytes > self.most_bytes;
        if is_full && self.held_bytes >= MIN_BYTES_TO_SPILL { self.spill().await } else { Ok(()) }
    }

    async fn spill(&mut self) -> Result<()> {
        let Some(held) = self.take_held()? else { return Ok(()) };
        if self.buckets.is_empty() {
            let manager = SpillManager::new(self.context.runtime_env(), self.metrics.clone(), Arc::clone(&held.schema))
                .with_compression_type(self.context.session_config().spill_compression());
            self.buckets = (0..BUCKETS).map(|_| DiskWriter::create(&manager, 1)).collect::<Result<_>>()?;
        }
        let mut rows_of_buckets = vec![Vec::new(); BUCKETS];
        for (row, key) in held.keys().enumerate() {
            rows_of_buckets[self.hasher.hash_one(key) as usize % BUCKETS].push(row as u32);
        }
        for (bucket, rows) in self.buckets.iter_mut().zip(rows_of_buckets) {
            let mut rest = &rows[..];
            while !rest.is_empty() {
                let batch = held.gather(rest)?;
                rest = &rest[batch.num_rows()..];
                bucket.append(vec![batch]).await?;
            }
        }
        self.reservation.free();
        Ok(())
    }

    fn take_held(&mut self) -> Result<Option<Held>> {
        let batches = std::mem::take(&mut self.held);
        self.held_bytes = 0;
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(None) };
        let column = |index| batches.iter().map(|batch| Arc::clone(batch.column(index))).collect();
        let starts = batches.iter().scan(0, |rows, batch| Some(std::mem::replace(rows, *rows + batch.num_rows())));
        let keys = batches.iter().map(|batch| partition_keys(&partition_values(&self.partitions, batch)));
        Ok(Some(Held {
            columns: (0..schema.fields().len()).map(column).collect(),
            starts: starts.collect(),
            keys: keys.collect::<Result<_>>()?,
            batch_rows: self.context.session_config().batch_size(),
            schema,
        }))
    }

    pub async fn finish(mut self) -> Result<Waiting> {
        if !self.buckets.is_empty() {
            self.spill().await?;
            let mut buckets = Vec::new();
            for bucket in self.buckets {
                buckets.push(bucket.finish().await?.read());
            }
            return Ok(Waiting::Buckets(buckets));
        }
        let Some(held) = self.take_held()? else { return Ok(Waiting::Buckets(Vec::new())) };
        let mut order: Vec<_> = held.keys().zip(0..).collect();
        order.sort_unstable();
        let order: Vec<u32> = order.into_iter().map(|(_, row)| row).collect();
        let mut first = 0;
        let batches = std::iter::from_fn(move || {
            let batch = (first < order.len()).then(|| held.gather(&order[first..]))?;
            first = batch.as_ref().map_or(order.len(), |batch| first + batch.num_rows());
            Some(batch)
        });
        Ok(Waiting::Grouped(holding(stream::iter(batches).boxed(), self.reservation)))
    }
}

/// Batches whose rows are numbered through.
struct Held {
    schema: SchemaRef,
    /// Each has an array for each batch.
    columns: Vec<Vec<ArrayRef>>,
    starts: Vec<usize>,
    keys: Vec<Rows>,
    batch_rows: usize,
}

impl Held {
    fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().flatten().map(|key| key.data())
    }

    /// A batch of the first of `rows`: as many as its offsets and dictionary keys can number.
    fn gather(&self, rows: &[u32]) -> Result<RecordBatch> {
        let rows = &rows[..rows.len().min(self.batch_rows)];
        let located = HostRows::locate(&self.starts, rows);
        match self.columns.iter().map(|arrays| located.gather(arrays, ViewBuffers::Compact)).collect() {
            Err(error) if is_overflow(&error) && rows.len() > 1 => self.gather(&rows[..rows.len() / 2]),
            columns => Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns?)?),
        }
    }
}
