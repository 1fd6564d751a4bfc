//! Drains all input partitions at once, in groups of batches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::BoxFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use super::cutoff::Cutoff;
use super::memory::{Account, Holds, Ledger};
use super::memory_table::{self, batches_in_memory};
use super::stock::StockSort;
use super::workers::joined;
use super::{Batches, batches_of};
use crate::sort::{GROUP_BYTES, Load, Position};

/// Under a small memory pool groups are smaller, down to this.
const MIN_GROUP_BYTES: usize = 32 << 10;
const MAX_BATCHES_TO_READ_INLINE: usize = 16;

/// Consecutive batches of one partition, none of them empty.
pub struct Group {
    /// Source 0 is for rows that survived a limit, which came before all that is unread. Partitions follow.
    pub position: Position,
    pub batches: Vec<RecordBatch>,
    pub load: Load,
    pub holds: Holds,
}

impl Group {
    /// The rows that survived a limit.
    pub fn of_survivors(batches: Vec<RecordBatch>, account: &Arc<Account>) -> Self {
        let (mut group, mut ledger) = (Self::new(Position::default(), account), Ledger::default());
        batches.into_iter().for_each(|batch| group.push(batch, &mut ledger));
        group
    }

    fn new(position: Position, account: &Arc<Account>) -> Self {
        Self { position, batches: Vec::new(), load: Load::default(), holds: Holds::new(account) }
    }

    /// `None` for survivors.
    pub fn partition(&self) -> Option<usize> {
        self.position.source.checked_sub(1)
    }

    fn push(&mut self, batch: RecordBatch, ledger: &mut Ledger) {
        if batch.num_rows() > 0 {
            self.load += Load::of(batch.columns(), batch.num_rows());
            ledger.add(&batch, &mut self.holds);
            self.batches.push(batch);
        }
    }
}

struct Reader {
    partition: usize,
    stream: Batches,
    rows_read: usize,
    cutoff: Option<Arc<Cutoff>>,
    account: Arc<Account>,
    ledger: Ledger,
    group_bytes: usize,
}

struct Read {
    group: Group,
    /// With those that the cutoff ruled out.
    rows: usize,
    /// Unless its stream has ended.
    reader: Option<Reader>,
}

impl Reader {
    async fn read(mut self) -> Result<Read> {
        let position = Position { source: self.partition + 1, row: self.rows_read };
        let mut group = Group::new(position, &self.account);
        let mut goes_on = false;
        while !goes_on && let Some(batch) = self.stream.try_next().await? {
            self.rows_read += batch.num_rows();
            let admitted = match &self.cutoff {
                Some(cutoff) => cutoff.apply(batch)?,
                None => batch,
            };
            group.push(admitted, &mut self.ledger);
            let is_full = group.load.bytes >= self.group_bytes || group.holds.bytes() >= 4 * self.group_bytes;
            // All partitions share the account's lock, so small batches are charged several at a time.
            let is_due = group.holds.unsettled_bytes() >= self.group_bytes / 4;
            // A batch that the pool refuses ends the group, for the sort to make room.
            goes_on = is_full || (is_due && group.holds.settle().is_err());
        }
        Ok(Read { group, rows: self.rows_read - position.row, reader: goes_on.then_some(self) })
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

/// The input of one sort. It reads at most one group ahead in each partition.
pub struct Input {
    plan: Arc<dyn ExecutionPlan>,
    pub partitions: Range<usize>,
    idle: Vec<Reader>,
    reading: FuturesUnordered<Reading>,
    cutoff: Option<Arc<Cutoff>>,
    pub rows_read: Count,
}

impl Input {
    /// Opens the input of one output partition.
    pub fn open(
        stock: &StockSort,
        partition: usize,
        account: &Arc<Account>,
        context: &Arc<TaskContext>,
        rows_read: Count,
    ) -> Result<Self> {
        let (plan, cutoff) = (stock.input(), Cutoff::new(stock)?);
        let all_partitions = 0..plan.output_partitioning().partition_count();
        let partitions = if stock.merges() { all_partitions } else { partition..partition + 1 };
        // What is read ahead cannot spill, so it must be a small share.
        let group_bytes = (account.share() / 16 / partitions.len().max(1)).clamp(MIN_GROUP_BYTES, GROUP_BYTES);
        let reader = |partition| {
            let stream = match memory_table::scan(plan, partition, context.session_config().batch_size()) {
                Some(stream) => stream,
                None => plan.execute(partition, Arc::clone(context))?,
            };
            // The merge that we replaced made its inputs yield, so the planner added nothing for that.
            let stream = make_cooperative(stream).boxed();
            let (cutoff, account) = (cutoff.clone(), Arc::clone(account));
            Ok(Reader { partition, stream, rows_read: 0, cutoff, account, ledger: Ledger::default(), group_bytes })
        };
        let (plan, idle) = (Arc::clone(plan), partitions.clone().map(reader).collect::<Result<_>>()?);
        Ok(Self { plan, partitions, idle, reading: FuturesUnordered::new(), cutoff, rows_read })
    }

    /// The next group of any partition. The pool may have refused its last batch.
    pub async fn next(&mut self) -> Result<Option<Group>> {
        loop {
            self.start_reads();
            let Some(read) = self.reading.try_next().await? else { return Ok(None) };
            self.idle.extend(read.reader);
            self.rows_read.add(read.rows);
            if read.group.load.rows > 0 {
                return Ok(Some(read.group));
            }
        }
    }

    fn start_reads(&mut self) {
        for reader in self.idle.drain(..) {
            let partition = reader.partition;
            // Waking a thread would take a small sort longer than reading its batches from memory does.
            let is_small =
                batches_in_memory(&self.plan, partition).is_some_and(|it| it.len() < MAX_BATCHES_TO_READ_INLINE);
            let read = match self.partitions.len() == 1 || is_small {
                true => reader.read().boxed(),
                false => joined(SpawnedTask::spawn(reader.read())).map(Result::flatten).boxed(),
            };
            self.reading.push(Reading { partition, read });
        }
    }

    /// Rules out the rows that come after `first_rows`, which are in order and as many as the limit.
    pub fn tighten_cutoff(&self, first_rows: &[RecordBatch]) -> Result<()> {
        self.cutoff.as_ref().zip(first_rows.last()).map_or(Ok(()), |(cutoff, last)| cutoff.tighten(last))
    }

    /// By partition, what [`Self::next`] has not returned.
    pub fn into_unread(self) -> BTreeMap<usize, Batches> {
        let idle = self.idle.into_iter().map(|reader| (reader.partition, reader.stream));
        let reading = self.reading.into_iter().map(|Reading { partition, read }| {
            let rest = read.map_ok(move |read| {
                batches_of(read.group.batches).chain(stream::iter(read.reader).flat_map(|reader| reader.stream))
            });
            (partition, rest.try_flatten_stream().boxed())
        });
        idle.chain(reading).collect()
    }
}
