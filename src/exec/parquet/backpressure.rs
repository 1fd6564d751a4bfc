//! Bounds the work in flight, and charges it to the memory pool.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use futures::channel::oneshot;

/// The writer's part of the pool. It never fails for lack of memory: it does less at a time.
pub struct WriterMemory {
    pool: Arc<dyn MemoryPool>,
    consumer: MemoryReservation,
    was_refused: AtomicBool,
}

impl WriterMemory {
    pub fn new(pool: &Arc<dyn MemoryPool>, name: &str) -> Arc<Self> {
        let consumer = MemoryConsumer::new(name).register(pool);
        Arc::new(Self { pool: Arc::clone(pool), consumer, was_refused: AtomicBool::new(false) })
    }

    pub fn reservation(&self) -> MemoryReservation {
        self.consumer.new_empty()
    }

    /// For memory that is in use already. If the pool refuses, the writer is to finish what it has begun.
    pub fn record(&self, reservation: &MemoryReservation, bytes: usize) {
        self.was_refused.fetch_or(reservation.try_resize(bytes).is_err(), Relaxed);
    }

    pub fn take_refusal(&self) -> bool {
        self.was_refused.swap(false, Relaxed)
    }

    /// What the open files of partitions may take, and again the rows that wait for theirs.
    pub fn share(&self) -> usize {
        match self.pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit / 8,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        }
    }

    /// Whether more may be begun. The last quarter of the pool is left to the sort, which may need it to go on.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        match self.pool.memory_limit() {
            MemoryLimit::Finite(limit) => self.pool.reserved().saturating_add(bytes) <= limit / 4 * 3,
            MemoryLimit::Infinite | MemoryLimit::Unknown => true,
        }
    }
}

/// Work is over when its ticket is dropped.
pub type Ticket = oneshot::Sender<()>;

/// Work that has been begun, oldest first, with its bytes.
#[derive(Default)]
pub struct InFlight {
    waiting: VecDeque<(oneshot::Receiver<()>, usize)>,
    bytes: usize,
}

impl InFlight {
    pub fn push(&mut self, is_over: oneshot::Receiver<()>, bytes: usize) {
        self.waiting.push_back((is_over, bytes));
        self.bytes += bytes;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Waits for the oldest work until `has_room` accepts the count and the bytes of what is left, or nothing is.
    pub async fn wait_until(&mut self, mut has_room: impl FnMut(usize, usize) -> bool) {
        while let Some((oldest, bytes)) = self.waiting.pop_front() {
            let (mut oldest, count) = (oldest, self.waiting.len() + 1);
            if oldest.try_recv().is_ok() && has_room(count, self.bytes) {
                return self.waiting.push_front((oldest, bytes));
            }
            // Nothing is ever sent, so this ends when the ticket is dropped.
            let _ = oldest.await;
            self.bytes -= bytes;
        }
    }
}
