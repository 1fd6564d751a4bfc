//! Charges the buffers of input batches, each once, however many batches point into it.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayData, RecordBatch};
use datafusion::arrow::buffer::Buffer;
use datafusion::common::{HashMap, Result};
use parking_lot::Mutex;

use super::account::{Charge, MemoryAccount};

/// The buffers that one group of batches was the first to use.
struct OwnedBuffers {
    /// While they live, their addresses cannot come back as other buffers.
    buffers: Vec<Buffer>,
    bytes: usize,
    charge: Charge,
}

/// Keeps all buffers of a group of batches charged, each in full and once, however many groups share it.
#[derive(Clone)]
pub struct BufferCharges {
    own: Arc<Mutex<OwnedBuffers>>,
    of_earlier_groups: Vec<Arc<Mutex<OwnedBuffers>>>,
}

impl BufferCharges {
    pub fn new(account: &Arc<MemoryAccount>) -> Self {
        let own = OwnedBuffers { buffers: Vec::new(), bytes: 0, charge: account.charge() };
        Self { own: Arc::new(Mutex::new(own)), of_earlier_groups: Vec::new() }
    }

    /// The bytes of the buffers that no earlier group has used.
    pub fn bytes(&self) -> usize {
        self.own.lock().bytes
    }

    pub fn uncharged_bytes(&self) -> usize {
        let own = self.own.lock();
        own.bytes - own.charge.bytes()
    }

    /// Charges what is not charged yet.
    pub fn try_charge(&self) -> Result<()> {
        let own = &mut *self.own.lock();
        own.charge.try_resize(own.bytes)
    }
}

/// Remembers which group is charged for each buffer that one source has yielded.
#[derive(Default)]
pub struct BufferRegistry {
    owners: HashMap<usize, Weak<Mutex<OwnedBuffers>>>,
}

impl BufferRegistry {
    pub fn add(&mut self, batch: &RecordBatch, charges: &mut BufferCharges) {
        if self.owners.len() == self.owners.capacity() {
            self.owners.retain(|_, owner| owner.strong_count() > 0);
            self.owners.reserve(self.owners.len());
        }
        batch.columns().iter().for_each(|column| self.add_array(&column.to_data(), charges));
    }

    fn add_array(&mut self, data: &ArrayData, charges: &mut BufferCharges) {
        for buffer in data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer())) {
            let owner = self.owners.entry(buffer.data_ptr().addr().get()).or_default();
            let is_known =
                |owner| [&charges.own].into_iter().chain(&charges.of_earlier_groups).any(|it| Arc::ptr_eq(it, owner));
            match owner.upgrade() {
                Some(owner) if is_known(&owner) => {}
                Some(owner) => charges.of_earlier_groups.push(owner),
                None => {
                    *owner = Arc::downgrade(&charges.own);
                    let mut own = charges.own.lock();
                    own.bytes += buffer.capacity();
                    own.buffers.push(buffer.clone());
                }
            }
        }
        data.child_data().iter().for_each(|child| self.add_array(child, charges));
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;

    use datafusion::execution::TaskContext;

    use super::*;

    #[test]
    fn a_shared_buffer_is_charged_once_and_until_its_last_group_is_gone() {
        let context = TaskContext::default();
        let (account, mut registry) = (MemoryAccount::open(&context, "test".into(), 1), BufferRegistry::default());
        let whole = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![0; 1000])) as _)]).unwrap();
        let mut hold = |batch: RecordBatch| {
            let mut charges = BufferCharges::new(&account);
            registry.add(&batch, &mut charges);
            charges.try_charge().unwrap();
            charges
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
