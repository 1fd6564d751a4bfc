//! How the queries of a process share the device's memory.
//!
//! There are two kinds of claim. An open-ended one lasts as long as an input or a consumer pleases,
//! so it never waits, and never gets the last of the memory. A lease is for work that waits for
//! nothing but the GPU, so it always ends, and leases can queue for that reserve without a deadlock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::DeviceResult;

/// Larger sorts are no faster a row.
const MAX_LEASE_BYTES: usize = 1 << 30;
/// How soon a waiting lease notices that its query is gone.
const CANCELLATION_CHECK: Duration = Duration::from_millis(5);

/// Enough to overlap upload, sort and download. More would make more runs, which cost more to cut.
pub const LEASES_PER_SORT: usize = 4;

/// The largest lease under a limit.
pub fn lease_bytes_within(limit: usize) -> usize {
    (limit / LEASES_PER_SORT).min(MAX_LEASE_BYTES)
}

#[derive(Default)]
struct Claims {
    open_ended: usize,
    leased: usize,
    /// The tickets and bytes of the leases that wait, first come first.
    queue: VecDeque<(u64, usize)>,
    next_ticket: u64,
}

#[derive(Default)]
pub struct Budget {
    claims: Mutex<Claims>,
    changed: Condvar,
}

impl Budget {
    /// An open-ended claim. It does not pass the first lease in the queue.
    pub fn try_hold(&self, bytes: usize, cap: usize) -> bool {
        let mut claims = self.claims.lock();
        let for_leases = claims.leased + claims.queue.front().map_or(0, |&(_, bytes)| bytes);
        let fits = claims.open_ended + bytes <= cap.saturating_sub(for_leases.max(lease_bytes_within(cap)));
        claims.open_ended += if fits { bytes } else { 0 };
        fits
    }

    pub fn release(&self, bytes: usize) {
        self.claims.lock().open_ended -= bytes;
        self.changed.notify_all();
    }

    /// Waits its turn, unless `check_cancelled` fails.
    pub fn lease(
        self: &Arc<Self>,
        bytes: usize,
        cap: usize,
        check_cancelled: impl Fn() -> DeviceResult<()>,
    ) -> DeviceResult<Lease> {
        let mut claims = self.claims.lock();
        let ticket = claims.next_ticket;
        claims.next_ticket += 1;
        claims.queue.push_back((ticket, bytes));
        let outcome = loop {
            // With no lease to wait for, room may never come: the cap was lowered. Allocations will tell.
            let is_due = claims.leased == 0 || claims.open_ended + claims.leased + bytes <= cap;
            match check_cancelled() {
                Ok(()) if !is_due || claims.queue[0].0 != ticket => {
                    self.changed.wait_for(&mut claims, CANCELLATION_CHECK);
                }
                outcome => break outcome,
            }
        };
        claims.queue.retain(|&(waiting, _)| waiting != ticket);
        self.changed.notify_all();
        outcome.map(|()| {
            claims.leased += bytes;
            Lease { budget: Arc::clone(self), bytes }
        })
    }

    #[cfg(test)]
    pub fn claimed(&self) -> usize {
        let claims = self.claims.lock();
        claims.open_ended + claims.leased
    }
}

pub struct Lease {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.claims.lock().leased -= self.bytes;
        self.budget.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::device::DeviceError;

    const CAP: usize = 400;

    fn wait_until_queued(budget: &Budget, leases: usize) {
        while budget.claims.lock().queue.len() < leases {
            thread::yield_now();
        }
    }

    #[test]
    fn open_ended_claims_leave_room_for_a_lease() {
        let budget = Arc::new(Budget::default());
        assert!(budget.try_hold(300, CAP) && !budget.try_hold(1, CAP));
        let lease = budget.lease(100, CAP, || Ok(())).unwrap();
        assert_eq!(budget.claimed(), CAP);
        drop(lease);
        budget.release(300);
        assert_eq!(budget.claimed(), 0);
    }

    #[test]
    fn nothing_passes_a_waiting_lease() {
        let budget = Arc::new(Budget::default());
        let first = budget.lease(350, CAP, || Ok(())).unwrap();
        thread::scope(|scope| {
            let large = scope.spawn(|| budget.lease(100, CAP, || Ok(())).unwrap());
            wait_until_queued(&budget, 1);
            let small = scope.spawn(|| budget.lease(10, CAP, || Ok(())).unwrap());
            wait_until_queued(&budget, 2);
            assert!(!budget.try_hold(10, CAP));
            assert_eq!(budget.lease(10, CAP, || Err(DeviceError::Cancelled)).err(), Some(DeviceError::Cancelled));
            assert_eq!(budget.claimed(), 350);
            drop(first);
            let _granted = (large.join().unwrap(), small.join().unwrap());
            assert_eq!(budget.claimed(), 110);
        });
    }
}
