//! Feeds batches to a [`TableBuilder`] from several threads, while more input arrives.
//!
//! Each thread copies through two pinned slabs, because copies straight from ordinary memory are several times slower.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::threads::Threads;
use crate::device::Stager;
use crate::table::build::{Position, TableBuilder};
use crate::table::error::TableResult;
use crate::table::layout::Columns;
use crate::table::part::RowQueue;

/// What one thread should stage in one go. That takes about a millisecond: enough to hide handing
/// it over, and little enough that all threads end together.
pub const UPLOAD_BYTES: usize = 4 << 20;

/// A small upload pins less than it may, but no less than this, since its size is only an estimate.
const MIN_PINNED_BYTES: usize = 256 << 10;

/// A thread costs time and memory to start, so an upload gets one for each so many bytes.
const BYTES_PER_THREAD: usize = 1 << 20;

/// What one thread stages in one go.
struct Task {
    position: Position,
    batches: Arc<[RecordBatch]>,
    bytes: usize,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Task>,
    workers: usize,
    /// Left by workers that found the queue empty. No copy of theirs is in flight.
    stagers: Vec<Stager>,
}

type ToColumns = Box<dyn Fn(&RecordBatch) -> TableResult<Columns> + Send + Sync>;

struct Shared {
    builder: Arc<TableBuilder>,
    to_columns: ToColumns,
    pinned_bytes: usize,
    queue: Mutex<Queue>,
    uploaded_bytes: AtomicUsize,
}

/// The upload of one table. Its queue has no bound, since callers keep the batches anyway.
pub struct Upload {
    shared: Arc<Shared>,
    threads: Threads,
    pushed_bytes: usize,
    workers: FuturesUnordered<BoxFuture<'static, TableResult<()>>>,
}

impl Upload {
    /// Each thread pins up to `pinned_bytes`, and makes the table's columns of a batch with `to_columns`.
    pub fn new(
        builder: TableBuilder,
        threads: Threads,
        pinned_bytes: usize,
        to_columns: impl Fn(&RecordBatch) -> TableResult<Columns> + Send + Sync + 'static,
    ) -> Self {
        let (builder, to_columns) = (Arc::new(builder), Box::new(to_columns));
        let shared = Shared { builder, to_columns, pinned_bytes, queue: Mutex::default(), uploaded_bytes: 0.into() };
        Self { shared: Arc::new(shared), threads, pushed_bytes: 0, workers: FuturesUnordered::new() }
    }

    /// Queues consecutive batches of which about `bytes` go up. It fails if a worker has.
    pub fn push(&mut self, mut position: Position, batches: Arc<[RecordBatch]>, bytes: usize) -> TableResult<()> {
        if bytes <= 2 * UPLOAD_BYTES {
            self.enqueue(Task { position, batches, bytes });
        } else {
            // All threads share the work on a huge batch.
            for piece in batches.iter().cloned().collect::<RowQueue>().into_pieces(bytes / UPLOAD_BYTES) {
                let next = Position { row: position.row + piece.len(), ..position };
                let position = mem::replace(&mut position, next);
                self.enqueue(Task { position, batches: piece.into_batches().collect(), bytes: UPLOAD_BYTES });
            }
        }
        while let Some(Some(finished)) = self.workers.next().now_or_never() {
            finished?;
        }
        Ok(())
    }

    fn enqueue(&mut self, task: Task) {
        self.pushed_bytes += task.bytes;
        let mut queue = self.shared.queue.lock();
        queue.waiting.push_back(task);
        if queue.workers < self.threads.count().min(1 + self.pushed_bytes / BYTES_PER_THREAD) {
            queue.workers += 1;
            drop(queue);
            let shared = Arc::clone(&self.shared);
            self.workers.push(self.threads.run(move || shared.work()));
        }
    }

    /// Waits until everything has arrived, and returns the builder to be finished.
    pub async fn finish(&mut self) -> TableResult<Arc<TableBuilder>> {
        while self.workers.try_next().await?.is_some() {}
        self.shared.queue.lock().stagers.clear();
        Ok(Arc::clone(&self.shared.builder))
    }

    /// Stops the upload, and returns its bytes so far. No worker holds device memory afterwards.
    pub async fn close(mut self) -> usize {
        self.shared.queue.lock().waiting.clear();
        while self.workers.next().await.is_some() {}
        self.shared.uploaded_bytes.load(Relaxed)
    }
}

impl Shared {
    /// Ends when the queue is empty, and so never waits for the input.
    fn work(&self) -> TableResult<()> {
        let mut stager = self.queue.lock().stagers.pop();
        loop {
            while let Some(Task { position, batches, bytes }) = self.next_task() {
                let pinned_bytes = bytes.max(MIN_PINNED_BYTES).min(self.pinned_bytes);
                let stager = match stager.take() {
                    Some(large_enough) if large_enough.suits(pinned_bytes) => stager.insert(large_enough),
                    too_small => {
                        too_small.map_or(Ok(()), |too_small| too_small.flush())?;
                        stager.insert(Stager::new(self.builder.workspace(), pinned_bytes)?)
                    }
                };
                let batches = batches.iter().map(&self.to_columns).collect::<TableResult<Vec<_>>>()?;
                self.uploaded_bytes.fetch_add(self.builder.append(stager, position, &batches)?, Relaxed);
            }
            // A thread that must not block may be the one to drop the stager.
            stager.as_ref().map_or(Ok(()), Stager::flush)?;
            let mut queue = self.queue.lock();
            if queue.waiting.is_empty() {
                queue.workers -= 1;
                queue.stagers.extend(stager);
                return Ok(());
            }
        }
    }

    fn next_task(&self) -> Option<Task> {
        self.queue.lock().waiting.pop_front()
    }
}
