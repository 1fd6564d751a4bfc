//! The host memory that jobs work in. It is charged ahead, so that a sort whose pool is full can still spill.

use std::mem;
use std::sync::Arc;

use datafusion::common::Result;

use crate::exec::memory::{Charge, MemoryAccount};

/// The reservation's size, in footprints of a part. A part's rows take at most half of its footprint. The
/// reservation covers the jobs in flight (their rows in, pinned memory and rows out), the output that is
/// being consumed, and what is read ahead from disk.
const FOOTPRINTS: usize = 10;
/// Below this a job is mostly overhead.
const MIN_FOOTPRINT: usize = 64 << 10;

pub struct WorkingReservation {
    account: Arc<MemoryAccount>,
    charge: Charge,
}

impl WorkingReservation {
    /// Takes over the bytes of `working`. It fails if the pool cannot hold even the smallest parts.
    pub fn new(account: &Arc<MemoryAccount>, working: &mut Charge, device_footprint: usize) -> Result<Self> {
        let most = FOOTPRINTS * Self::largest_footprint(account, device_footprint);
        working.try_resize(working.bytes().min(most).max(FOOTPRINTS * MIN_FOOTPRINT))?;
        Ok(Self { account: Arc::clone(account), charge: mem::replace(working, account.charge()) })
    }

    /// The largest part, in bytes, that both the device and the memory pool can hold.
    pub fn largest_footprint(account: &MemoryAccount, device_footprint: usize) -> usize {
        device_footprint.min(account.share() / 4 / FOOTPRINTS)
    }

    /// Grows towards the largest parts. A pool may refuse long before its limit, so the reservation
    /// never gets larger than the `memory_of_rows` that the sort has.
    pub fn try_grow(&mut self, device_footprint: usize, memory_of_rows: impl FnOnce() -> usize) {
        let most = FOOTPRINTS * Self::largest_footprint(&self.account, device_footprint);
        if self.charge.bytes() < most {
            let wanted = if self.account.is_unbounded() { most } else { most.min(memory_of_rows()) };
            // If the pool refuses, the sort goes on with smaller parts.
            let _ = self.charge.try_resize(wanted.max(self.charge.bytes()));
        }
    }

    /// The largest part that the reservation covers.
    pub fn footprint(&self) -> usize {
        self.charge.bytes() / FOOTPRINTS
    }
}
