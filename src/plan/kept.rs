//! The input that an in-core sort keeps until its first output, so that a fault loses no row.

use std::sync::Arc;

use super::input::Group;
use super::memory::{Account, Charge};
use super::workers::Stop;
use crate::sort::{CHUNK_BYTES, Load};

pub struct Kept {
    pub groups: Vec<Arc<Group>>,
    pub load: Load,
    /// All of the buffers that the batches point into.
    pub memory: usize,
    /// For the pinned memory in flight. If the pool runs out, this is the room to spill in.
    pub working: Charge,
    threads: usize,
    group_bytes: usize,
}

impl Kept {
    pub fn new(account: &Arc<Account>, threads: usize, group_bytes: usize) -> Self {
        Self { groups: Vec::new(), load: Load::default(), memory: 0, working: account.charge(), threads, group_bytes }
    }

    /// The group is kept even if the pool refuses it.
    pub fn push(&mut self, group: Group) -> Result<Arc<Group>, Stop> {
        let group = Arc::new(group);
        self.groups.push(Arc::clone(&group));
        self.load += group.load;
        self.memory += group.holds.bytes();

        let bytes = self.load.bytes;
        let working = (bytes + self.group_bytes).min((self.threads * CHUNK_BYTES).max(bytes / 16));
        group.holds.settle().and_then(|()| self.working.try_resize(working)).map_err(Stop::PoolExhausted)?;
        Ok(group)
    }

    pub fn take_groups(&mut self) -> Vec<Arc<Group>> {
        (self.load, self.memory) = (Load::default(), 0);
        std::mem::take(&mut self.groups)
    }
}
