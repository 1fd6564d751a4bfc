//! The input that an operator keeps on the host until its first output, so that a fault loses no row.

use std::mem;

use datafusion::common::runtime::SpawnedTask;

use super::group::Group;
use crate::exec::error::{ExecError, ExecResult};
use crate::exec::execution::Execution;
use crate::exec::memory::Charge;
use crate::table::InputSize;

pub struct BufferedInput {
    pub groups: Vec<Group>,
    pub size: InputSize,
    /// The bytes of all buffers that the batches point into.
    pub memory: usize,
    /// Covers the transfers in flight. If the pool runs out, it becomes the memory that spilling works in.
    pub working: Charge,
    transfer_bytes: usize,
    threads: usize,
    can_spill: bool,
}

impl BufferedInput {
    pub fn new(execution: &Execution) -> Self {
        Self {
            groups: Vec::new(),
            size: InputSize::default(),
            memory: 0,
            working: execution.account.charge(),
            transfer_bytes: execution.transfer_bytes(),
            threads: execution.thread_count(),
            can_spill: execution.can_spill(),
        }
    }

    /// Keeps the group. [`Self::try_charge`] must succeed before the next one is pushed.
    pub fn push(&mut self, group: Group) {
        self.size += group.size;
        self.memory += group.charges.bytes();
        self.groups.push(group);
    }

    /// Charges the last group, and the working memory that goes with it.
    pub fn try_charge(&mut self) -> ExecResult<()> {
        let Some(last) = self.groups.last() else { return Ok(()) };
        let in_flight = (self.size.bytes + self.transfer_bytes).min(self.threads * self.transfer_bytes);
        let working = in_flight.max(if self.can_spill { self.size.bytes / 16 } else { 0 });
        last.charges.try_charge().and_then(|()| self.working.try_resize(working)).map_err(ExecError::PoolExhausted)
    }

    pub fn take_groups(&mut self) -> Vec<Group> {
        (self.size, self.memory) = (InputSize::default(), 0);
        mem::take(&mut self.groups)
    }

    /// Frees the groups on another thread, since that takes a while. They stay charged until then.
    pub fn free_groups(&mut self) -> SpawnedTask<()> {
        let groups = self.take_groups();
        SpawnedTask::spawn_blocking(move || drop(groups))
    }
}
