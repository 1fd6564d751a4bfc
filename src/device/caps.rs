//! The two caps on memory that all GPUs of the process share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use super::budget::{Budget, Limit};

const UNSET: usize = usize::MAX;
static DEVICE_BYTES: AtomicUsize = AtomicUsize::new(UNSET);
static PINNED_BYTES: AtomicUsize = AtomicUsize::new(1 << 30);

static DEVICE: LazyLock<Cap> = LazyLock::new(|| Cap::new(None, || device_limit(UNSET)));
static PINNED: LazyLock<Cap> = LazyLock::new(|| {
    Cap::new(None, || Limit { name: "the process's pinned memory cap", bytes: PINNED_BYTES.load(Relaxed) })
});

/// Caps the GPU memory that all sorts of this process hold together, on all GPUs.
///
/// The default is, for each GPU, 80% of what is free when the first sort opens it. Memory that is in
/// use stays so; the cap applies to later allocations. Larger input is sorted in parts.
/// `gpu_sort.device_memory_limit` can lower one sort's share, but not raise it above this cap.
///
/// ```
/// datafusion_gpu_sort::set_device_memory_cap(16 << 30);
/// ```
pub fn set_device_memory_cap(bytes: usize) {
    DEVICE_BYTES.store(bytes.min(UNSET - 1), Relaxed);
}

/// Caps the pinned (page-locked) host memory of this process's sorts. The default is 1 GiB.
///
/// Past the cap, transfers and results use ordinary memory, which is slower but never fails a
/// query. `gpu_sort.pinned_memory_limit` can lower one sort's share, but not raise it above this cap.
///
/// ```
/// datafusion_gpu_sort::set_pinned_memory_cap(4 << 30);
/// ```
pub fn set_pinned_memory_cap(bytes: usize) {
    PINNED_BYTES.store(bytes, Relaxed);
}

fn device_limit(default_bytes: usize) -> Limit {
    let bytes = Some(DEVICE_BYTES.load(Relaxed)).filter(|&bytes| bytes != UNSET).unwrap_or(default_bytes);
    Limit { name: "the process's device memory cap", bytes }
}

/// One limit, applied twice: pools keep memory that nobody uses, and that must fit under the cap too.
#[derive(Clone)]
pub struct Cap {
    /// The blocks that are in use.
    pub blocks: Arc<Budget>,
    /// The regions that pools have taken from the driver.
    pub regions: Arc<Budget>,
}

impl Cap {
    /// The cap of one GPU: `default_bytes`, unless the process has set one.
    pub fn device(default_bytes: usize) -> Self {
        Self::new(Some(&DEVICE), move || device_limit(default_bytes))
    }

    pub fn pinned() -> Self {
        PINNED.clone()
    }

    pub fn none() -> Self {
        Self::new(None, || Limit::NONE)
    }

    pub fn new(parent: Option<&Self>, limit: impl Fn() -> Limit + Copy + Send + Sync + 'static) -> Self {
        Self {
            blocks: Budget::shared(parent.map(|parent| &parent.blocks), limit),
            regions: Budget::shared(parent.map(|parent| &parent.regions), limit),
        }
    }
}
