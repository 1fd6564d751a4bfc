//! The share of a pool that one workspace may use.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::budget::{Budget, Lease};
use super::{DeviceError, DeviceResult};

/// An amount of memory that the user can change, with its name for errors.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub name: &'static str,
    pub bytes: usize,
}

impl Limit {
    pub const NONE: Self = Self { name: "the address space", bytes: usize::MAX };

    pub fn exceeded(self) -> DeviceError {
        DeviceError::OutOfMemory(self.to_string())
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", self.name, self.bytes)
    }
}

/// How a quota's memory counts in the [`Budget`].
pub enum Claim {
    None,
    /// Block by block.
    OpenEnded(Arc<Budget>),
    /// All at once, until the quota's last block is gone.
    Leased {
        _leases: [Lease; 2],
    },
}

pub struct Quota {
    bytes: usize,
    /// What `bytes` follows from.
    limit: Limit,
    claim: Claim,
    used: AtomicUsize,
}

impl Quota {
    pub fn new(bytes: usize, limit: Limit, claim: Claim) -> Arc<Self> {
        Arc::new(Self { bytes, limit, claim, used: AtomicUsize::new(0) })
    }

    pub fn charge(&self, bytes: usize, pool_cap: Limit) -> DeviceResult<()> {
        let within = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.bytes);
        self.used.fetch_update(Relaxed, Relaxed, within).map_err(|_| self.limit.exceeded())?;
        if let Claim::OpenEnded(budget) = &self.claim
            && !budget.try_hold(bytes, pool_cap.bytes)
        {
            self.used.fetch_sub(bytes, Relaxed);
            return Err(pool_cap.exceeded());
        }
        Ok(())
    }

    pub fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        if let Claim::OpenEnded(budget) = &self.claim {
            budget.release(bytes);
        }
    }

    pub fn used_and_allowed(&self) -> (usize, usize) {
        (self.used.load(Relaxed), self.bytes)
    }
}
