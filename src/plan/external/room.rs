//! The host memory that jobs work in. It is charged ahead, so that a sort whose pool is full can still spill.

use std::sync::Arc;

use datafusion::common::Result;

use crate::plan::memory::{Account, Charge};

/// The room, in footprints of a part. A part's rows are at most half of its footprint, and the room
/// holds the rows in, the pinned memory and the rows out of the jobs in flight, the output that is being
/// consumed, and what is read ahead from disk.
const FOOTPRINTS: usize = 10;
/// Below this a job is mostly overhead.
const MIN_FOOTPRINT: usize = 64 << 10;

pub struct Room {
    account: Arc<Account>,
    charge: Charge,
}

impl Room {
    /// Takes over the bytes of `working`, unless the pool cannot hold even the smallest room.
    pub fn new(account: &Arc<Account>, working: &mut Charge, footprint: usize) -> Result<Self> {
        let most = FOOTPRINTS * Self::largest_footprint(account, footprint);
        working.try_resize(working.bytes().min(most).max(FOOTPRINTS * MIN_FOOTPRINT))?;
        Ok(Self { account: Arc::clone(account), charge: std::mem::replace(working, account.charge()) })
    }

    /// What the pool's size leaves of the `footprint` that the device takes.
    pub fn largest_footprint(account: &Account, footprint: usize) -> usize {
        footprint.min(account.share() / 4 / FOOTPRINTS)
    }

    pub fn is_largest(&self, footprint: usize) -> bool {
        self.footprint() >= Self::largest_footprint(&self.account, footprint)
    }

    /// A pool may refuse long before its limit, so the room is never grown beyond the rows that are `held`.
    pub fn try_grow(&mut self, footprint: usize, held: usize) {
        let most = FOOTPRINTS * Self::largest_footprint(&self.account, footprint);
        let wanted = if self.account.is_unbounded() { most } else { most.min(held) };
        if wanted > self.charge.bytes() {
            // Smaller parts do too.
            let _ = self.charge.try_resize(wanted);
        }
    }

    pub fn footprint(&self) -> usize {
        self.charge.bytes() / FOOTPRINTS
    }
}
