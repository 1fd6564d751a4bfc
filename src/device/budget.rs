//! Counts memory against a limit, and decides how queries share it.
//!
//! Budgets form a tree: the process's, under it each GPU's, and under that each operator's. A
//! reservation counts in its own budget and in all above it.
//!
//! Memory that is held while an input or a consumer is awaited may be held for ever. Such an
//! [open-ended](Tenure::OpenEnded) reservation therefore never waits, and never gets the last of a
//! shared budget. [Brief](Tenure::Brief) work waits only for the GPU, so it always ends, and can queue
//! for that last part without a deadlock. A *lease* is a brief reservation that queued.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::error::{DeviceError, DeviceResult};

/// Larger sorts take no less time for each row.
const MAX_LEASE_BYTES: usize = 1 << 30;
/// How soon a queued lease notices that its query is gone.
const CANCELLATION_CHECK: Duration = Duration::from_millis(5);

/// Enough to overlap upload, sort and download. More would make more sorted runs, which cost more to merge.
pub const LEASES_PER_CLIENT: usize = 4;

/// The size of one lease under a limit of `limit` bytes.
pub fn lease_bytes_within(limit: usize) -> usize {
    (limit / LEASES_PER_CLIENT).min(MAX_LEASE_BYTES)
}

/// Whether a quarter of `limit` is free beside `used`.
pub fn leaves_headroom(used: usize, limit: usize) -> bool {
    used <= limit - limit / 4
}

/// An amount of memory that the user can change, with its name for error messages.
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

/// How long a reservation may be held.
#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    /// For as long as an input or a consumer takes.
    OpenEnded,
    /// Only while the GPU works.
    Brief,
}

#[derive(Default)]
struct Usage {
    open_ended: usize,
    brief: usize,
    /// The ticket and the bytes of each lease that waits, oldest first.
    queue: VecDeque<(u64, usize)>,
    next_ticket: u64,
}

impl Usage {
    fn total(&self) -> usize {
        self.open_ended + self.brief
    }

    fn of(&mut self, tenure: Tenure) -> &mut usize {
        match tenure {
            Tenure::OpenEnded => &mut self.open_ended,
            Tenure::Brief => &mut self.brief,
        }
    }
}

pub struct Budget {
    parent: Option<Arc<Budget>>,
    /// A function, because the process's caps can change at any time.
    limit: Box<dyn Fn() -> Limit + Send + Sync>,
    /// Whether open-ended reservations must leave room for one lease.
    is_shared: bool,
    /// If the budget is a lease: its bytes, which the lender has counted already.
    lease: Option<Reservation>,
    usage: Mutex<Usage>,
    released: Condvar,
}

impl Budget {
    /// A budget of one operator, which may use all of it.
    pub fn private(parent: Option<&Arc<Self>>, limit: impl Fn() -> Limit + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self::new(parent, limit))
    }

    /// A budget of many operators.
    pub fn shared(parent: Option<&Arc<Self>>, limit: impl Fn() -> Limit + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { is_shared: true, ..Self::new(parent, limit) })
    }

    fn new(parent: Option<&Arc<Self>>, limit: impl Fn() -> Limit + Send + Sync + 'static) -> Self {
        let (parent, limit) = (parent.cloned(), Box::new(limit));
        Self { parent, limit, is_shared: false, lease: None, usage: Mutex::default(), released: Condvar::new() }
    }

    /// The lowest limit of this budget and those above it.
    pub fn limit(&self) -> Limit {
        let own = (self.limit)();
        self.parent.as_ref().map(|parent| parent.limit()).filter(|above| above.bytes < own.bytes).unwrap_or(own)
    }

    pub fn root(&self) -> &Self {
        self.parent.as_ref().map_or(self, |parent| parent.root())
    }

    pub fn reserved(&self) -> usize {
        self.usage.lock().total()
    }

    /// Whether a quarter of this budget, and of each one above it, is free.
    pub fn has_headroom(&self) -> bool {
        leaves_headroom(self.reserved(), self.capacity())
            && self.parent.as_ref().is_none_or(|parent| parent.has_headroom())
    }

    /// Whether there would be room for `bytes` if all others let go of theirs.
    pub fn would_allow(&self, bytes: usize) -> bool {
        self.reserved().saturating_add(bytes) <= self.capacity().min(self.limit().bytes)
    }

    fn capacity(&self) -> usize {
        self.lease.as_ref().map_or_else(|| (self.limit)().bytes, |lease| lease.bytes)
    }

    /// Never waits. An open-ended reservation does not overtake the first lease in the queue.
    pub fn try_reserve(self: &Arc<Self>, bytes: usize, tenure: Tenure) -> DeviceResult<Reservation> {
        let (capacity, mut usage) = (self.capacity(), self.usage.lock());
        let for_brief_work = match tenure {
            Tenure::OpenEnded if self.is_shared => {
                let first_in_queue = usage.queue.front().map_or(0, |&(_, bytes)| bytes);
                (usage.brief + first_in_queue).max(lease_bytes_within(capacity))
            }
            _ => usage.brief,
        };
        if usage.open_ended.saturating_add(bytes) > capacity.saturating_sub(for_brief_work) {
            return Err((self.limit)().exceeded());
        }
        *usage.of(tenure) += bytes;
        drop(usage);
        Reservation::counted(self, bytes, tenure, |parent| parent.try_reserve(bytes, tenure))
    }

    /// Queues for `bytes`, and returns them as a budget of their own. It gives up if `check_cancelled` fails.
    pub fn lease(
        self: &Arc<Self>,
        bytes: usize,
        check_cancelled: &dyn Fn() -> DeviceResult<()>,
    ) -> DeviceResult<Arc<Self>> {
        let (lease, limit) = (Some(self.reserve_in_turn(bytes, check_cancelled)?), self.limit());
        Ok(Arc::new(Self { lease, ..Self::new(None, move || limit) }))
    }

    fn reserve_in_turn(
        self: &Arc<Self>,
        bytes: usize,
        check_cancelled: &dyn Fn() -> DeviceResult<()>,
    ) -> DeviceResult<Reservation> {
        let mut usage = self.usage.lock();
        let ticket = usage.next_ticket;
        usage.next_ticket += 1;
        usage.queue.push_back((ticket, bytes));
        let outcome = loop {
            // Without brief work to wait for, room may never come, as after the cap was lowered.
            // The lease is then granted, and its allocations fail if they must.
            let can_start = usage.brief == 0 || usage.total() + bytes <= self.capacity();
            match check_cancelled() {
                Ok(()) if !can_start || usage.queue[0].0 != ticket => {
                    self.released.wait_for(&mut usage, CANCELLATION_CHECK);
                }
                outcome => break outcome,
            }
        };
        usage.queue.retain(|&(waiting, _)| waiting != ticket);
        self.released.notify_all();
        outcome?;
        usage.brief += bytes;
        drop(usage);
        Reservation::counted(self, bytes, Tenure::Brief, |parent| parent.reserve_in_turn(bytes, check_cancelled))
    }
}

/// Bytes of a [`Budget`] and of those above it, until it is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
    tenure: Tenure,
    in_parent: Option<Box<Reservation>>,
}

impl Reservation {
    /// `budget` has counted the bytes. It gets them back if `reserve` fails on its parent.
    fn counted(
        budget: &Arc<Budget>,
        bytes: usize,
        tenure: Tenure,
        reserve: impl FnOnce(&Arc<Budget>) -> DeviceResult<Self>,
    ) -> DeviceResult<Self> {
        let mut reservation = Self { budget: Arc::clone(budget), bytes, tenure, in_parent: None };
        reservation.in_parent = budget.parent.as_ref().map(reserve).transpose()?.map(Box::new);
        Ok(reservation)
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *self.budget.usage.lock().of(self.tenure) -= self.bytes;
        self.budget.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::Tenure::{Brief, OpenEnded};
    use super::*;

    const CAP: Limit = Limit { name: "the cap", bytes: 400 };

    fn wait_until_queued(budget: &Budget, leases: usize) {
        while budget.usage.lock().queue.len() < leases {
            thread::yield_now();
        }
    }

    #[test]
    fn open_ended_reservations_leave_room_for_a_lease() {
        let budget = Budget::shared(None, || CAP);
        let held = budget.try_reserve(300, OpenEnded).unwrap();
        assert!(budget.try_reserve(1, OpenEnded).is_err() && budget.try_reserve(100, Brief).is_ok());
        let lease = budget.lease(100, &|| Ok(())).unwrap();
        assert!(lease.try_reserve(100, Brief).is_ok() && lease.try_reserve(101, Brief).is_err());
        assert_eq!(budget.reserved(), CAP.bytes);
        drop((lease, held));
        assert_eq!(budget.reserved(), 0);
    }

    #[test]
    fn a_reservation_counts_in_every_budget_above_it_or_in_none() {
        let (process, own) = (Budget::shared(None, || CAP), Limit { name: "its own", bytes: 200 });
        let [first, second] = [(); 2].map(|()| Budget::private(Some(&process), move || own));
        let _held = first.try_reserve(200, OpenEnded).unwrap();
        assert_eq!(first.try_reserve(1, OpenEnded).err(), Some(own.exceeded()));
        assert_eq!(second.try_reserve(101, OpenEnded).err(), Some(CAP.exceeded()));
        assert_eq!([&first, &second, &process].map(|budget| budget.reserved()), [200, 0, 200]);
        assert!(!first.has_headroom() && second.has_headroom());
    }

    #[test]
    fn nothing_open_ended_overtakes_a_waiting_lease() {
        let budget = Budget::shared(None, || CAP);
        let first = budget.lease(350, &|| Ok(())).unwrap();
        thread::scope(|scope| {
            let large = scope.spawn(|| budget.lease(100, &|| Ok(())).unwrap());
            wait_until_queued(&budget, 1);
            let small = scope.spawn(|| budget.lease(10, &|| Ok(())).unwrap());
            wait_until_queued(&budget, 2);
            assert!(budget.try_reserve(10, OpenEnded).is_err());
            assert_eq!(budget.lease(10, &|| Err(DeviceError::Cancelled)).err(), Some(DeviceError::Cancelled));
            assert_eq!(budget.reserved(), 350);
            drop(first);
            let _granted = (large.join().unwrap(), small.join().unwrap());
            assert_eq!(budget.reserved(), 110);
        });
    }
}
