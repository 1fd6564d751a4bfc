//! One sort's standing on a device: its limits, and the workspaces that it opens under them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::budget::{Budget, LEASES_PER_SORT, lease_bytes_within};
use super::quota::{Claim, Limit, Quota};
use super::{DeviceError, DeviceResult, Gpu, Workspace};

/// One sort's share of the process-wide pools. `None` leaves only the pool's cap.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryLimits {
    pub device: Option<usize>,
    pub pinned: Option<usize>,
}

pub struct Tenant {
    pub(super) gpu: &'static Gpu,
    device_limit: Limit,
    /// Keeps its own leases within that limit.
    leases: Arc<Budget>,
    pub(super) pinned_quota: Arc<Quota>,
    cancelled: AtomicBool,
}

impl Tenant {
    pub fn new(gpu: &'static Gpu, limits: MemoryLimits) -> Arc<Self> {
        let limit = |name, bytes: Option<usize>| Limit { name, bytes: bytes.unwrap_or(usize::MAX) };
        let pinned = limit("gpu_sort.pinned_memory_limit", limits.pinned);
        Arc::new(Self {
            gpu,
            device_limit: limit("gpu_sort.device_memory_limit", limits.device),
            leases: Arc::default(),
            pinned_quota: Quota::new(pinned.bytes, pinned, Claim::None),
            cancelled: AtomicBool::new(false),
        })
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// For one blocking call, which takes what the pool has.
    pub fn workspace(self: &Arc<Self>) -> Arc<Workspace> {
        Workspace::new(self, Quota::new(self.device_limit.bytes, self.device_limit, Claim::None))
    }

    /// For work that waits for an input or a consumer while it holds memory.
    pub fn open_ended_workspace(self: &Arc<Self>) -> Arc<Workspace> {
        let claim = Claim::OpenEnded(Arc::clone(&self.gpu.budget));
        Workspace::new(self, Quota::new(self.device_limit.bytes, self.device_limit, claim))
    }

    /// Blocks until [`Self::lease_bytes`] are free. The caller must then wait for nothing but the GPU.
    pub fn leased_workspace(self: &Arc<Self>) -> DeviceResult<Arc<Workspace>> {
        let bytes = self.lease_bytes();
        let own = self.leases.lease(bytes, LEASES_PER_SORT * bytes, || self.check_cancelled())?;
        let shared = self.gpu.budget.lease(bytes, self.gpu.device_pool.cap().bytes, || self.check_cancelled())?;
        Ok(Workspace::new(self, Quota::new(bytes, self.device_budget(), Claim::Leased { _leases: [shared, own] })))
    }

    pub fn lease_bytes(&self) -> usize {
        lease_bytes_within(self.device_budget().bytes)
    }

    /// The lower of the sort's limit and the process's cap.
    pub fn device_budget(&self) -> Limit {
        let cap = self.gpu.device_pool.cap();
        if self.device_limit.bytes <= cap.bytes { self.device_limit } else { cap }
    }

    /// Makes every later wait for a lease or a stream fail.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn check_cancelled(&self) -> DeviceResult<()> {
        if self.cancelled.load(Relaxed) { Err(DeviceError::Cancelled) } else { Ok(()) }
    }
}
