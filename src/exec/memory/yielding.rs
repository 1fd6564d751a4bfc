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
use crate::exec::runtime::copy_of;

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

        let pool = YieldingPool { runtime: context.runtime_env(), accounts: Arc::clone(self) };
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
    /// It has the real pool. Whoever waits for a cancelled query to let go of it also waits for the stock nodes.
    runtime: Arc<RuntimeEnv>,
    accounts: Arc<YieldingAccounts>,
}

impl fmt::Display for YieldingPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.runtime.memory_pool, f)
    }
}

impl MemoryPool for YieldingPool {
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.runtime.memory_pool.try_grow(reservation, additional).or_else(|_| {
            self.accounts.close_all();
            self.runtime.memory_pool.try_grow(reservation, additional)
        })
    }

    fn name(&self) -> &str {
        self.runtime.memory_pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.runtime.memory_pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.runtime.memory_pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.runtime.memory_pool.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.runtime.memory_pool.shrink(reservation, shrink);
    }

    fn reserved(&self) -> usize {
        self.runtime.memory_pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.runtime.memory_pool.memory_limit()
    }
}
