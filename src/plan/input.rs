//! Drains all input partitions at once, and can hand everything back for the stock sort to read.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use super::cost::Load;
use super::cutoff::Cutoff;
use super::replay::ReplayExec;
use super::stock::StockSort;
use super::workers::{Stop, joined};
use crate::sort::{CHUNK_BYTES, GROUP_BYTES, Position, estimate_bytes};

/// Consecutive batches of one partition, none of them empty.
#[derive(Default)]
pub struct Group {
    pub position: Position,
    pub batches: Vec<RecordBatch>,
    pub load: Load,
    /// What keeping the batches costs: all of each buffer that `counter` had not seen.
    memory: usize,
}

impl Group {
    fn push(&mut self, batch: RecordBatch, counter: &mut RecordBatchMemoryCounter) {
        let rows = batch.num_rows();
        if rows > 0 {
            self.load.rows += rows;
            self.load.bytes += batch.columns().iter().map(|column| estimate_bytes(column)).sum::<usize>().max(rows);
            self.memory += counter.count_batch(&batch);
            self.batches.push(batch);
        }
    }

    /// A group is charged to the pool only when it is full, so its memory is bounded too.
    fn is_full(&self) -> bool {
        self.load.bytes >= GROUP_BYTES || self.memory >= 4 * GROUP_BYTES
    }
}

struct Reader {
    partition: usize,
    stream: SendableRecordBatchStream,
    rows_read: usize,
    cutoff: Option<Arc<Cutoff>>,
    /// Absent under a limit, which frees batches, so that an address may come back as another buffer.
    counter: Option<RecordBatchMemoryCounter>,
}

struct Read {
    partition: usize,
    group: Group,
    /// With those that the cutoff ruled out.
    rows: usize,
    /// Unless its stream has ended.
    reader: Option<Reader>,
}

impl Reader {
    async fn read(mut self) -> Result<Read> {
        // Source 0 is for the rows that survived a limit, which came before all that is unread.
        let position = Position { source: self.partition + 1, row: self.rows_read };
        let mut group = Group { position, ..Group::default() };
        let mut fresh_counter = RecordBatchMemoryCounter::new();
        while !group.is_full()
            && let Some(batch) = self.stream.try_next().await?
        {
            self.rows_read += batch.num_rows();
            let admitted = match &self.cutoff {
                Some(cutoff) => cutoff.apply(batch)?,
                None => batch,
            };
            group.push(admitted, self.counter.as_mut().unwrap_or(&mut fresh_counter));
        }
        let (partition, rows) = (self.partition, self.rows_read - position.row);
        Ok(Read { partition, rows, reader: group.is_full().then_some(self), group })
    }
}

/// A read in progress, which can be told from the others when they are taken apart.
struct Reading {
    partition: usize,
    read: BoxFuture<'static, Result<Read>>,
}

impl Future for Reading {
    type Output = Result<Read>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.read.poll_unpin(cx)
    }
}

/// The input of one sort. It keeps every row that may be in the output, charged to the memory pool,
/// so that the device never holds the only copy.
pub struct Input {
    plan: Arc<dyn ExecutionPlan>,
    idle: Vec<Reader>,
    reading: FuturesUnordered<Reading>,
    cutoff: Option<Arc<Cutoff>>,
    rows_read: usize,
    /// By partition.
    kept: BTreeMap<usize, Vec<RecordBatch>>,
    kept_load: Load,
    kept_memory: usize,
    /// The pinned memory that the sort has in flight is charged too. It is at most this.
    max_in_flight: usize,
    reservation: MemoryReservation,
}

impl Input {
    /// Opens the input of one output partition, which `threads` threads will move.
    pub fn open(stock: &StockSort, partition: usize, threads: usize, context: &Arc<TaskContext>) -> Result<Self> {
        let (plan, cutoff) = (stock.input(), Cutoff::new(stock)?);
        let all_partitions = 0..plan.output_partitioning().partition_count();
        let partitions = if stock.merges() { all_partitions } else { partition..partition + 1 };
        let reader = |partition| {
            // The merge that we replaced made its inputs yield, so the planner added nothing for that.
            let stream = make_cooperative(plan.execute(partition, Arc::clone(context))?);
            let counter = stock.fetch().is_none().then(RecordBatchMemoryCounter::new);
            Ok(Reader { partition, stream, rows_read: 0, cutoff: cutoff.clone(), counter })
        };
        let consumer = MemoryConsumer::new(format!("GpuSortExec[{partition}]")).with_can_spill(true);
        Ok(Self {
            plan: Arc::clone(plan),
            idle: partitions.clone().map(reader).collect::<Result<_>>()?,
            reading: FuturesUnordered::new(),
            cutoff,
            rows_read: 0,
            kept: partitions.map(|partition| (partition, Vec::new())).collect(),
            kept_load: Load::default(),
            kept_memory: 0,
            max_in_flight: threads * CHUNK_BYTES,
            reservation: consumer.register(context.memory_pool()),
        })
    }

    pub fn rows_read(&self) -> usize {
        self.rows_read
    }

    pub fn kept_load(&self) -> Load {
        self.kept_load
    }

    pub fn memory(&self) -> usize {
        self.kept_memory
    }

    /// The next group of any partition.
    pub async fn next(&mut self) -> Result<Option<Group>, Stop> {
        loop {
            self.start_reads();
            let Some(read) = self.reading.try_next().await? else { return Ok(None) };
            self.idle.extend(read.reader);
            self.rows_read += read.rows;
            if read.group.load.rows > 0 {
                self.keep(read.partition, &read.group)?;
                return Ok(Some(read.group));
            }
        }
    }

    fn start_reads(&mut self) {
        for reader in self.idle.drain(..) {
            let partition = reader.partition;
            // Waking a thread would take a small sort longer than reading its batches from memory does.
            let read = match self.kept.len() == 1 || (reader.rows_read == 0 && is_in_memory(&self.plan)) {
                true => reader.read().boxed(),
                false => joined(SpawnedTask::spawn(reader.read())).map(Result::flatten).boxed(),
            };
            self.reading.push(Reading { partition, read });
        }
    }

    /// The group is kept even if the pool refuses it, for the stock sort to take.
    fn keep(&mut self, partition: usize, group: &Group) -> Result<(), Stop> {
        self.kept.entry(partition).or_default().extend(group.batches.iter().cloned());
        self.kept_load.rows += group.load.rows;
        self.kept_load.bytes += group.load.bytes;
        self.kept_memory += group.memory;
        let in_flight = self.kept_load.bytes.min(self.max_in_flight);
        self.reservation.try_resize(self.kept_memory + in_flight).map_err(Stop::PoolExhausted)
    }

    /// Replaces all that was kept by its first rows in order, of which there are as many as the limit.
    pub fn reduce_to(&mut self, survivors: Vec<RecordBatch>) -> Result<Group, Stop> {
        if let Some((cutoff, last)) = self.cutoff.as_ref().zip(survivors.last()) {
            cutoff.tighten(last)?;
        }
        let (mut group, mut counter) = (Group::default(), RecordBatchMemoryCounter::new());
        survivors.into_iter().for_each(|batch| group.push(batch, &mut counter));
        self.kept.values_mut().for_each(Vec::clear);
        (self.kept_load, self.kept_memory) = (Load::default(), 0);
        let any_partition = self.kept.keys().next().copied().unwrap_or(0);
        self.keep(any_partition, &group)?;
        Ok(group)
    }

    /// A node that yields each partition from its start: what was kept, then what is unread.
    ///
    /// All of the reservation goes at once, or one partition's backlog could starve another's sort.
    pub fn into_replay(self, rows: Count) -> Arc<dyn ExecutionPlan> {
        let batches = |batches: Vec<RecordBatch>| stream::iter(batches).map(Ok);
        let mut unread: BTreeMap<usize, BoxStream<_>> = BTreeMap::new();
        for reader in self.idle {
            unread.insert(reader.partition, reader.stream.boxed());
        }
        for Reading { partition, read } in self.reading {
            let rest = read.map_ok(move |read| {
                batches(read.group.batches).chain(stream::iter(read.reader).flat_map(|reader| reader.stream))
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

fn is_in_memory(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.downcast_ref::<DataSourceExec>().is_some_and(|scan| scan.data_source().is::<MemorySourceConfig>())
}
