//! One operator's use of a GPU.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::budget::{Budget, LEASES_PER_CLIENT, Limit, lease_bytes_within};
use super::error::{DeviceError, DeviceResult};
use super::gpu::Gpu;

/// One operator's share of the process's memory. With `None`, only the process's cap applies.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryLimits {
    pub device: Option<usize>,
    pub pinned: Option<usize>,
}

/// The memory budgets of one operator, and the flag that cancels its work.
pub struct GpuClient {
    gpu: &'static Gpu,
    pub(super) device_budget: Arc<Budget>,
    /// Under `device_budget`, with room for [`LEASES_PER_CLIENT`].
    lease_budget: Arc<Budget>,
    pub(super) pinned_budget: Arc<Budget>,
    cancelled: AtomicBool,
    /// Until it is cancelled, since results and resident columns may keep it for ever.
    counted: Mutex<Option<Arc<()>>>,
}

impl GpuClient {
    pub fn new(gpu: &'static Gpu, limits: MemoryLimits) -> Arc<Self> {
        let budget = |parent, name, bytes: Option<usize>| {
            Budget::private(Some(parent), move || Limit { name, bytes: bytes.unwrap_or(usize::MAX) })
        };
        let device_budget = budget(gpu.device_pool.budget(), "gpu_sort.device_memory_limit", limits.device);
        let limit = device_budget.limit();
        let all_leases = Limit { bytes: LEASES_PER_CLIENT * lease_bytes_within(limit.bytes), ..limit };
        Arc::new(Self {
            gpu,
            lease_budget: Budget::private(Some(&device_budget), move || all_leases),
            device_budget,
            pinned_budget: budget(gpu.pinned_pool.budget(), "gpu_sort.pinned_memory_limit", limits.pinned),
            cancelled: AtomicBool::new(false),
            counted: Mutex::new(Some(Arc::clone(&gpu.clients))),
        })
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// The lower of the operator's limit and the process's cap.
    pub fn device_limit(&self) -> Limit {
        self.device_budget.limit()
    }

    pub fn lease_bytes(&self) -> usize {
        lease_bytes_within(self.device_limit().bytes)
    }

    /// Blocks until [`Self::lease_bytes`] are free.
    pub(super) fn lease(&self) -> DeviceResult<Arc<Budget>> {
        self.lease_budget.lease(self.lease_bytes(), &|| self.check_cancelled())
    }

    /// Makes every later wait for a lease or a stream fail.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
        self.counted.lock().take();
    }

    pub fn check_cancelled(&self) -> DeviceResult<()> {
        if self.cancelled.load(Relaxed) { Err(DeviceError::Cancelled) } else { Ok(()) }
    }
}
