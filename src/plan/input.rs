//! Drains all input partitions at once, and can hand everything back for the stock sort to read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use super::replay::ReplayExec;
use super::workers::joined;
use crate::sort::{Position, estimate_bytes};

/// About a millisecond of staging: enough to hide handing it to a thread, and little enough that
/// all threads end together.
pub const GROUP_BYTES: usize = 4 << 20;

/// Consecutive batches of one partition, none of them empty.
#[derive(Clone, Default)]
pub struct Group {
    pub position: Position,
    pub batches: Vec<RecordBatch>,
    pub rows: usize,
    /// An estimate of what the rows hold.
    pub bytes: usize,
    /// What keeping the batches costs: all of each buffer that no earlier group has.
    pub memory: usize,
}

struct Reader {
    position: Position,
    stream: SendableRecordBatchStream,
    memory: RecordBatchMemoryCounter,
}

/// A group, and the reader unless its stream has ended.
type Read = Result<(Group, Option<Reader>)>;

impl Reader {
    async fn read(mut self) -> Read {
        let mut group = Group { position: self.position, ..Group::default() };
        // A group is charged to the pool only when it is complete, so its memory is bounded too.
        while group.bytes < GROUP_BYTES && group.memory < 4 * GROUP_BYTES {
            let Some(batch) = self.stream.try_next().await? else { return Ok((group, None)) };
            if batch.num_rows() > 0 {
                group.rows += batch.num_rows();
                group.bytes +=
                    batch.columns().iter().map(|column| estimate_bytes(column)).sum::<usize>().max(batch.num_rows());
                group.memory += self.memory.count_batch(&batch);
                group.batches.push(batch);
            }
        }
        self.position.row += group.rows;
        Ok((group, Some(self)))
    }
}

/// A read in progress, which can be told from the others when they are taken apart.
struct Reading {
    partition: usize,
    read: BoxFuture<'static, Read>,
}

impl Future for Reading {
    type Output = Read;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Read> {
        self.read.poll_unpin(cx)
    }
}

/// The input of one sort. It keeps every batch, so that the device never holds the only copy.
pub struct Input {
    plan: Arc<dyn ExecutionPlan>,
    idle: Vec<Reader>,
    reading: FuturesUnordered<Reading>,
    /// By partition.
    kept: BTreeMap<usize, Vec<RecordBatch>>,
}

impl Input {
    pub fn open(plan: &Arc<dyn ExecutionPlan>, partitions: Range<usize>, context: &Arc<TaskContext>) -> Result<Self> {
        let reader = |partition| {
            // The merge that we replaced made its inputs yield, so the planner added nothing for that.
            let stream = make_cooperative(plan.execute(partition, Arc::clone(context))?);
            Ok(Reader { position: Position { partition, row: 0 }, stream, memory: RecordBatchMemoryCounter::new() })
        };
        Ok(Self {
            plan: Arc::clone(plan),
            idle: partitions.clone().map(reader).collect::<Result<_>>()?,
            reading: FuturesUnordered::new(),
            kept: partitions.map(|partition| (partition, Vec::new())).collect(),
        })
    }

    /// The next group of any partition.
    pub async fn next(&mut self) -> Result<Option<Group>> {
        loop {
            self.start_reads();
            let Some((group, reader)) = self.reading.try_next().await? else { return Ok(None) };
            self.idle.extend(reader);
            if group.rows > 0 {
                self.kept.entry(group.position.partition).or_default().extend(group.batches.iter().cloned());
                return Ok(Some(group));
            }
        }
    }

    fn start_reads(&mut self) {
        for reader in self.idle.drain(..) {
            let partition = reader.position.partition;
            let read = match self.kept.len() {
                1 => reader.read().boxed(),
                _ => joined(SpawnedTask::spawn(reader.read())).map(Result::flatten).boxed(),
            };
            self.reading.push(Reading { partition, read });
        }
    }

    /// A node that yields each partition from its start: what was kept, then what is unread.
    pub fn into_replay(self, rows: Count) -> Arc<dyn ExecutionPlan> {
        let batches = |batches: Vec<RecordBatch>| stream::iter(batches).map(Ok);
        let mut unread: BTreeMap<usize, BoxStream<_>> = BTreeMap::new();
        for reader in self.idle {
            unread.insert(reader.position.partition, reader.stream.boxed());
        }
        for Reading { partition, read } in self.reading {
            let rest = read.map_ok(move |(group, reader)| {
                batches(group.batches).chain(stream::iter(reader).flat_map(|reader| reader.stream))
            });
            unread.insert(partition, rest.try_flatten_stream().boxed());
        }

        let streams = self.kept.into_iter().map(|(partition, kept)| {
            let rows = rows.clone();
            let whole = batches(kept).chain(stream::iter(unread.remove(&partition)).flatten());
            let counted = whole.inspect_ok(move |batch| rows.add(batch.num_rows()));
            (partition, make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.plan.schema(), counted))))
        });
        Arc::new(ReplayExec::new(self.plan.as_ref(), streams.collect()))
    }
}
