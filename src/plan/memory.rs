//! What one sort has charged to DataFusion's memory pool.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayData, RecordBatch};
use datafusion::arrow::buffer::Buffer;
use datafusion::common::{HashMap, Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use parking_lot::Mutex;

/// All charges go to one reservation, because a fair pool limits each reservation by itself.
pub struct Account {
    /// Absent once the account is closed.
    reservation: Mutex<Option<MemoryReservation>>,
    share: usize,
    is_unbounded: bool,
}

impl Account {
    /// For one of `side_by_side` sorts, which are all needed for the query to go on.
    pub fn open(context: &TaskContext, partition: usize, side_by_side: usize) -> Arc<Self> {
        let pool = context.memory_pool();
        let can_spill = context.runtime_env().disk_manager.tmp_files_enabled();
        let share = match pool.memory_limit() {
            // A greedy pool would let the first of them take it all.
            MemoryLimit::Finite(bytes) => bytes / if can_spill { side_by_side } else { 1 },
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        let consumer = MemoryConsumer::new(format!("GpuSortExec[{partition}]")).with_can_spill(true);
        let is_unbounded = matches!(pool.memory_limit(), MemoryLimit::Infinite);
        Arc::new(Self { reservation: Mutex::new(Some(consumer.register(pool))), share, is_unbounded })
    }

    /// The account never holds more. The pool may refuse sooner.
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

    /// Returns everything at once, also what tasks that are still running hold.
    pub fn close(&self) {
        self.reservation.lock().take();
    }
}

/// Bytes of an [`Account`], until it is dropped.
pub struct Charge {
    account: Arc<Account>,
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
                let (name, share) = (reservation.consumer().name(), self.account.share);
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

/// The buffers that one group of batches was the first to use.
struct Hold {
    /// While they live, their addresses cannot come back as other buffers.
    buffers: Vec<Buffer>,
    bytes: usize,
    charge: Charge,
}

/// Keeps all buffers of a group of batches charged, each in full and once, however many groups share it.
#[derive(Clone)]
pub struct Holds {
    own: Arc<Mutex<Hold>>,
    of_earlier_groups: Vec<Arc<Mutex<Hold>>>,
}

impl Holds {
    pub fn new(account: &Arc<Account>) -> Self {
        let own = Hold { buffers: Vec::new(), bytes: 0, charge: account.charge() };
        Self { own: Arc::new(Mutex::new(own)), of_earlier_groups: Vec::new() }
    }

    /// Of the buffers that no earlier group holds.
    pub fn bytes(&self) -> usize {
        self.own.lock().bytes
    }

    pub fn unsettled_bytes(&self) -> usize {
        let own = self.own.lock();
        own.bytes - own.charge.bytes()
    }

    /// Charges what is not charged yet.
    pub fn settle(&self) -> Result<()> {
        let own = &mut *self.own.lock();
        own.charge.try_resize(own.bytes)
    }

    /// For batches that are about to be freed.
    pub fn release(&self) {
        self.own.lock().charge.shrink_to(0);
    }
}

/// Who holds the buffer at each address that one source has yielded.
#[derive(Default)]
pub struct Ledger {
    holders: HashMap<usize, Weak<Mutex<Hold>>>,
}

impl Ledger {
    pub fn add(&mut self, batch: &RecordBatch, holds: &mut Holds) {
        if self.holders.len() == self.holders.capacity() {
            self.holders.retain(|_, holder| holder.strong_count() > 0);
            self.holders.reserve(self.holders.len());
        }
        batch.columns().iter().for_each(|column| self.add_array(&column.to_data(), holds));
    }

    fn add_array(&mut self, data: &ArrayData, holds: &mut Holds) {
        for buffer in data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer())) {
            let holder = self.holders.entry(buffer.data_ptr().addr().get()).or_default();
            let is_known =
                |hold| [&holds.own].into_iter().chain(&holds.of_earlier_groups).any(|it| Arc::ptr_eq(it, hold));
            match holder.upgrade() {
                Some(hold) if is_known(&hold) => {}
                Some(hold) => holds.of_earlier_groups.push(hold),
                None => {
                    *holder = Arc::downgrade(&holds.own);
                    let mut own = holds.own.lock();
                    own.bytes += buffer.capacity();
                    own.buffers.push(buffer.clone());
                }
            }
        }
        data.child_data().iter().for_each(|child| self.add_array(child, holds));
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;

    use super::*;

    #[test]
    fn a_shared_buffer_is_charged_once_and_until_its_last_group_is_gone() {
        let context = TaskContext::default();
        let (account, mut ledger) = (Account::open(&context, 0, 1), Ledger::default());
        let whole = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![0; 1000])) as _)]).unwrap();
        let mut hold = |batch: RecordBatch| {
            let mut holds = Holds::new(&account);
            ledger.add(&batch, &mut holds);
            holds.settle().unwrap();
            holds
        };
        let reserved = || context.memory_pool().reserved();

        let (first, second) = (hold(whole.slice(0, 10)), hold(whole.slice(10, 10)));
        drop(first);
        assert_eq!(reserved(), 8000);
        drop(second);
        assert_eq!(reserved(), 0);
        let _third = hold(whole.slice(20, 10));
        assert_eq!(reserved(), 8000);
        account.close();
        assert_eq!(reserved(), 0);
    }
}
