//! Finds the range of each row of one partition, and sends the rows there in parcels.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::parcels::{Packer, Sender};
use super::sample::to_rows;
use super::splitters::Splitters;
use super::step::RangeSort;
use super::tags::tags;
use crate::table::InputSize;

/// Rows wait until the average range has half a batch, or until they take this much, or the memory pool refuses.
const MAX_WAITING_BYTES: usize = 32 << 20;

pub fn route(
    sort: Arc<RangeSort>,
    splitters: Arc<Splitters>,
    rows: SendableRecordBatchStream,
    context: &TaskContext,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let mut router = Router {
        sender: Sender { splitters: splitters.fingerprint(), attempt: RandomState::new().hash_one(()) },
        tags: tags(sort.ranges)?,
        batch_rows: context.session_config().batch_size(),
        rows_sent: 0,
        waiting: Vec::new(),
        waiting_rows: 0,
        by_range: vec![Vec::new(); sort.ranges],
        reservation: MemoryConsumer::new("RangeRouteExec").register(context.memory_pool()),
        sort,
        splitters,
    };
    let parcels = rows.map_ok(Some).chain(stream::iter([Ok(None)])).map(move |batch| {
        let must_send = batch?.map_or(Ok(true), |batch| router.add(batch))? && router.waiting_rows > 0;
        Result::<_>::Ok(stream::iter(must_send.then(|| router.send()).into_iter().flatten()))
    });
    Ok(parcels.try_flatten().boxed())
}

struct Router {
    sort: Arc<RangeSort>,
    splitters: Arc<Splitters>,
    sender: Sender,
    tags: Vec<u64>,
    batch_rows: usize,
    rows_sent: usize,
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    /// The waiting rows of each range.
    by_range: Vec<Vec<u32>>,
    reservation: MemoryReservation,
}

impl Router {
    /// Returns whether the waiting rows must be sent now.
    fn add(&mut self, batch: RecordBatch) -> Result<bool> {
        let keys: Vec<_> = self.sort.keys.iter().map(|&(column, _)| Arc::clone(batch.column(column))).collect();
        for (key, row) in to_rows(&self.sort, &keys)?.iter().zip(self.waiting_rows..) {
            self.by_range[self.splitters.range_of(key.data(), (self.rows_sent + row) as u64)].push(row as u32);
        }
        let bytes = InputSize::bytes_of(batch.columns()) + batch.num_rows() * size_of::<u32>();
        self.waiting_rows += batch.num_rows();
        self.waiting.push(batch);
        Ok(self.reservation.try_grow(bytes).is_err()
            || self.reservation.size() >= MAX_WAITING_BYTES
            || self.waiting_rows >= self.sort.ranges * self.batch_rows / 2)
    }

    /// The first time every range gets a parcel, if need be an empty one, so that all [hear of](super::receive) this sender.
    fn send(&mut self) -> Packer {
        let is_first = self.rows_sent == 0;
        self.rows_sent += mem::take(&mut self.waiting_rows);
        self.reservation.free();
        let ranges = self.tags.iter().copied().zip(self.by_range.iter_mut().map(mem::take));
        let ranges = ranges.filter(|(_, rows)| is_first || !rows.is_empty());
        Packer::new(self.sender, &mem::take(&mut self.waiting), ranges, self.batch_rows)
    }
}
