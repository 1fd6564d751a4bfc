//! The input that an in-core sort keeps until its first output, so that a fault loses no row.

use std::sync::Arc;

use super::input::Group;
use super::memory::Charge;
use super::run::Run;
use super::workers::Stop;
use crate::sort::Load;

pub struct Kept {
    pub groups: Vec<Arc<Group>>,
    pub load: Load,
    /// All of the buffers that the batches point into.
    pub memory: usize,
    /// For the pinned memory in flight. If the pool runs out, this is the room to spill in.
    pub working: Charge,
    transfer_bytes: usize,
    threads: usize,
    can_spill: bool,
}

impl Kept {
    pub fn new(run: &Run) -> Self {
        Self {
            groups: Vec::new(),
            load: Load::default(),
            memory: 0,
            working: run.account.charge(),
            transfer_bytes: run.transfer_bytes(),
            threads: run.threads,
            can_spill: run.can_spill(),
        }
    }

    /// The group is kept even if the pool refuses it.
    pub fn push(&mut self, group: Group) -> Result<Arc<Group>, Stop> {
        let group = Arc::new(group);
        self.groups.push(Arc::clone(&group));
        self.load += group.load;
        self.memory += group.holds.bytes();

        let in_flight = (self.load.bytes + self.transfer_bytes).min(self.threads * self.transfer_bytes);
        let working = in_flight.max(if self.can_spill { self.load.bytes / 16 } else { 0 });
        group.holds.settle().and_then(|()| self.working.try_resize(working)).map_err(Stop::PoolExhausted)?;
        Ok(group)
    }

    pub fn take_groups(&mut self) -> Vec<Arc<Group>> {
        (self.load, self.memory) = (Load::default(), 0);
        std::mem::take(&mut self.groups)
    }
}
