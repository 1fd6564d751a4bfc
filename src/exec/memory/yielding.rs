//! Lets the stock nodes have the memory that a fallback's backlog is charged for.
//!
//! The backlog is the rows that were read for the GPU, and that the stock nodes have not taken yet. It stays
//! charged, so that other queries see it. But it cannot spill, and without the plugin it would not exist. So
//! if the pool refuses the stock nodes, the backlog's charge gives way, and they try again.

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use parking_lot::Mutex;

use super::account::MemoryAccount;
use crate::exec::context::copy_of;

/// The accounts of a node's partitions that have fallen back. One's backlog must not starve another's sort.
#[derive(Debug, Default)]
pub struct YieldingAccounts(Mutex<Vec<Weak<MemoryAccount>>>);

impl YieldingAccounts {
    /// Adds `account`, and returns the context for the stock nodes to run in.
    pub fn add(self: &Arc<Self>, account: &Arc<MemoryAccount>, context: &Arc<TaskContext>) -> Arc<TaskContext> {
        if account.is_unbounded() {
            return Arc::clone(context);
        }
        let mut accounts = self.0.lock();
        accounts.retain(|account| account.strong_count() > 0);
        accounts.push(Arc::downgrade(account));

        let pool = YieldingPool { inner: Arc::clone(context.memory_pool()), accounts: Arc::clone(self) };
        let mut runtime = RuntimeEnv::clone(&context.runtime_env());
        runtime.memory_pool = Arc::new(pool);
        Arc::new(copy_of(context).with_runtime(Arc::new(runtime)))
    }

    fn close_all(&self) {
        self.0.lock().drain(..).filter_map(|account| account.upgrade()).for_each(|account| account.close());
    }
}

#[derive(Debug)]
struct YieldingPool {
    inner: Arc<dyn MemoryPool>,
    accounts: Arc<YieldingAccounts>,
}

impl fmt::Display for YieldingPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl MemoryPool for YieldingPool {
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.inner.try_grow(reservation, additional).or_else(|_| {
            self.accounts.close_all();
            self.inner.try_grow(reservation, additional)
        })
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.inner.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.inner.shrink(reservation, shrink);
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }
}
