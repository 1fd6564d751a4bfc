//! The input that an operator keeps on the host until its first output, so that a fault loses no row.

use std::mem;

use datafusion::common::runtime::SpawnedTask;

use super::group::Group;
use crate::exec::execution::Execution;
use crate::exec::execution::{ExecError, ExecResult};
use crate::exec::memory::Charge;
use crate::table::InputSize;

pub struct BufferedInput {
    pub groups: Vec<Group>,
    pub size: InputSize,
    /// The bytes of all buffers that the batches point into.
    pub memory: usize,
    /// Covers the transfers in flight. If the pool runs out, it becomes the memory that spilling works in.
    pub working: Charge,
    /// Set if the input can be read again. See [`Self::forget_if_all_fits`].
    pub restartable: Option<Restartable>,
    /// Set once groups have been let go. `size` still counts their rows.
    pub must_reread_input: bool,
    transfer_bytes: usize,
    threads: usize,
    can_spill: bool,
}

pub struct Restartable {
    pub most_rows: usize,
    pub device_bytes: usize,
}

impl BufferedInput {
    pub fn new(execution: &Execution) -> Self {
        Self {
            groups: Vec::new(),
            size: InputSize::default(),
            memory: 0,
            working: execution.account.charge(),
            restartable: None,
            must_reread_input: false,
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

    /// Lets go of the groups that are on their way up, if the input can be read again and is expected to fit the device.
    pub fn forget_if_all_fits(&mut self) {
        let Some(Restartable { most_rows, device_bytes }) = self.restartable else { return };
        if self.size.scaled(most_rows as f64 / self.size.rows as f64).footprint() <= device_bytes {
            self.groups.clear();
            self.memory = 0;
            self.must_reread_input = true;
        }
    }

    pub fn take_groups(&mut self) -> Vec<Group> {
        self.size = InputSize::default();
        self.memory = 0;
        mem::take(&mut self.groups)
    }

    /// Lets go of the batches on another thread. They stay charged, since a table still holds some of their columns.
    pub fn release_batches(&mut self) -> SpawnedTask<()> {
        let batches: Vec<_> = self.groups.iter_mut().map(|group| mem::take(&mut group.batches)).collect();
        SpawnedTask::spawn_blocking(move || drop(batches))
    }

    /// Frees the groups on another thread, since that takes a while. They stay charged until then.
    pub fn free_groups(&mut self) -> SpawnedTask<()> {
        let groups = self.take_groups();
        SpawnedTask::spawn_blocking(move || drop(groups))
    }
}
