//! One execution's reservation in the pool, and the charges that it is made of.
//!
//! Up to a quarter of the pool is charged as room to work in, so that a sort whose pool is full can still spill.
//! Sorts that run side by side, as under a window, each keep to an equal share of the pool.

use std::sync::Arc;

use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use parking_lot::Mutex;

/// All charges go to one reservation, because a fair pool limits each reservation by itself.
pub struct MemoryAccount {
    /// Absent once the account is closed.
    reservation: Mutex<Option<MemoryReservation>>,
    share: usize,
    is_unbounded: bool,
}

impl MemoryAccount {
    /// The account of one of `concurrent_partitions` partitions, all of which must get memory for the query to go on.
    pub fn open(context: &TaskContext, name: String, concurrent_partitions: usize) -> Arc<Self> {
        let pool = context.memory_pool();
        let can_spill = context.runtime_env().disk_manager.tmp_files_enabled();
        let share = match pool.memory_limit() {
            // A greedy pool would let the first of them take it all.
            MemoryLimit::Finite(bytes) => bytes / if can_spill { concurrent_partitions } else { 1 },
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        let consumer = MemoryConsumer::new(name).with_can_spill(true);
        let is_unbounded = matches!(pool.memory_limit(), MemoryLimit::Infinite);
        Arc::new(Self { reservation: Mutex::new(Some(consumer.register(pool))), share, is_unbounded })
    }

    /// The most bytes that the account may hold. The pool may refuse sooner.
    pub fn share(&self) -> usize {
        self.share
    }

    pub fn is_unbounded(&self) -> bool {
        self.is_unbounded
    }

    pub fn charge(self: &Arc<Self>) -> Charge {
        Charge { account: Arc::clone(self), bytes: 0 }
    }

    pub fn has_room_for(self: &Arc<Self>, bytes: usize) -> bool {
        self.charge().try_resize(bytes).is_ok()
    }

    /// Returns all bytes to the pool, also those of tasks that are still running. Later charges count for nothing.
    pub fn close(&self) {
        self.reservation.lock().take();
    }
}

/// Bytes of a [`MemoryAccount`], until it is dropped.
pub struct Charge {
    account: Arc<MemoryAccount>,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        let Some(more @ 1..) = bytes.checked_sub(self.bytes) else {
            self.shrink_to(bytes);
            return Ok(());
        };
        if let Some(reservation) = &*self.account.reservation.lock() {
            reservation.try_grow(more)?;
            if reservation.size() > self.account.share {
                reservation.shrink(more);
                let name = reservation.consumer().name();
                let share = self.account.share;
                return resources_err!("{name} needs more than its share of the memory pool, which is {share} bytes");
            }
        }
        self.bytes = bytes;
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        if bytes < self.bytes {
            self.account.reservation.lock().iter().for_each(|reservation| reservation.shrink(self.bytes - bytes));
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// Closes an account when dropped.
pub struct CloseOnDrop(pub Arc<MemoryAccount>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}
