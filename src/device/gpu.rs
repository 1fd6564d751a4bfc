//! The devices of the process, each opened at most once, and the caps on their pools.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::budget::Budget;
use super::driver::{self, Driver, RawStream};
use super::host_memory::HostRegions;
use super::pool::{Policy, Pool, Regions};
use super::quota::Limit;
use super::{DeviceError, DevicePtr, DeviceResult};

// What sweeps leave spares small sorts the growing of a pool, which takes longer than they do.
/// Regions large enough that a 10 GB upload makes few driver calls, and small enough for a 4 GB card.
const DEVICE_POOL: Policy = Policy { min_region: 64 << 20, max_spare: usize::MAX, min_spare: 64 << 20 };
/// A region holds two output chunks, and takes a thread about 5 ms to fault in and pin.
const PINNED_POOL: Policy = Policy { min_region: 16 << 20, max_spare: usize::MAX, min_spare: 32 << 20 };
/// It has no cap, so it keeps only so much for the next sort.
const PAGEABLE_POOL: Policy = Policy { min_region: 16 << 20, max_spare: 2 << 30, min_spare: 0 };

/// Memory goes back to the driver when it has been idle for one to two of these.
const SWEEP_PERIOD: Duration = Duration::from_secs(5);

const UNSET: usize = usize::MAX;
static DEVICE_CAP: AtomicUsize = AtomicUsize::new(UNSET);
pub(super) static PINNED_CAP: AtomicUsize = AtomicUsize::new(1 << 30);

/// Caps the GPU memory that all sorts of this process hold together.
///
/// The default is 80% of what is free when the first sort opens the device. Memory that is in use
/// stays so; the cap applies to later allocations. Larger input is sorted in parts.
/// `gpu_sort.device_memory_limit` can lower one sort's share, but not raise it above this cap.
pub fn set_device_memory_cap(bytes: usize) {
    DEVICE_CAP.store(bytes.min(UNSET - 1), Relaxed);
}

/// Caps the pinned (page-locked) host memory of this process's sorts. The default is 1 GiB.
///
/// Past the cap, transfers and results use ordinary memory, which is slower but never fails a
/// query. `gpu_sort.pinned_memory_limit` can lower one sort's share, but not raise it above this cap.
pub fn set_pinned_memory_cap(bytes: usize) {
    PINNED_CAP.store(bytes, Relaxed);
}

/// The value of the option `gpu_sort.device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first GPU that CUDA lists.
    #[default]
    Auto,
    /// The GPU with this CUDA ordinal.
    Ordinal(u16),
    /// The kernels, run on the CPU. It is for tests, and far slower than the stock sort.
    #[cfg(feature = "emulator")]
    Emulator,
}

/// One device with its kernels loaded, and the pools that outlive any one query.
pub struct Gpu {
    pub(super) driver: &'static dyn Driver,
    pub(super) device_pool: Arc<Pool>,
    pub(super) pinned_pool: Arc<Pool>,
    /// For results and runs beyond the pinned pool.
    pub(super) pageable_pool: Arc<Pool>,
    pub(super) budget: Arc<Budget>,
    pub(super) idle_streams: Mutex<Vec<RawStream>>,
    /// Set once the context is known to be unusable.
    poison: OnceLock<DeviceError>,
}

#[derive(Default)]
struct Slot {
    opening: Mutex<()>,
    outcome: OnceLock<DeviceResult<Gpu>>,
}

impl Slot {
    fn of(choice: DeviceChoice) -> &'static Self {
        static SLOTS: LazyLock<Mutex<HashMap<DeviceChoice, &Slot>>> = LazyLock::new(Mutex::default);
        let choice = if choice == DeviceChoice::Auto { DeviceChoice::Ordinal(0) } else { choice };
        SLOTS.lock().entry(choice).or_insert_with(|| Box::leak(Box::default()))
    }
}

impl Gpu {
    /// What an earlier [`Self::open`] found. Never blocks.
    pub fn opened(choice: DeviceChoice) -> Option<DeviceResult<&'static Self>> {
        Slot::of(choice).outcome.get().map(Self::usable)
    }

    /// The first call creates the CUDA context, which blocks for some tenths of a second.
    pub fn open(choice: DeviceChoice) -> DeviceResult<&'static Self> {
        let slot = Slot::of(choice);
        let _opening = slot.opening.lock();
        let outcome = match slot.outcome.get() {
            Some(known) => known,
            None => match Self::create(choice) {
                Err(passing @ DeviceError::OutOfMemory(_)) => return Err(passing),
                lasting => slot.outcome.get_or_init(|| lasting.inspect_err(warn_of_loss)),
            },
        };
        Self::usable(outcome)
    }

    fn usable(outcome: &'static DeviceResult<Self>) -> DeviceResult<&'static Self> {
        let gpu = outcome.as_ref().map_err(DeviceError::clone)?;
        gpu.poison.get().cloned().map_or(Ok(gpu), Err)
    }

    fn create(choice: DeviceChoice) -> DeviceResult<Self> {
        let driver = driver::open(choice)?;
        let default_cap = driver.free_memory()? / 5 * 4;
        let gpu = Self::new(Box::leak(driver), default_cap);
        let pools = [&gpu.device_pool, &gpu.pinned_pool, &gpu.pageable_pool].map(Arc::clone);
        let sweeper = thread::Builder::new().name("gpu-sort-sweeper".into()).spawn(move || {
            loop {
                thread::sleep(SWEEP_PERIOD);
                pools.iter().for_each(|pool| pool.sweep());
            }
        });
        sweeper.map(|_| gpu).map_err(|error| DeviceError::OutOfMemory(format!("the process's threads ({error})")))
    }

    pub(super) fn new(driver: &'static dyn Driver, default_cap: usize) -> Self {
        let regions = DeviceRegions { driver, default_cap };
        // Under a small cap, small regions let a large block find room by freeing some of them.
        let pooled = Policy { min_region: DEVICE_POOL.min_region.min(regions.cap().bytes / 32), ..DEVICE_POOL };
        Self {
            driver,
            device_pool: Pool::new(regions, if driver.checks_bounds() { Policy::NO_POOLING } else { pooled }),
            pinned_pool: Pool::new(HostRegions::new(Some(driver)), PINNED_POOL),
            pageable_pool: Pool::new(HostRegions::new(None), PAGEABLE_POOL),
            budget: Arc::default(),
            idle_streams: Mutex::default(),
            poison: OnceLock::new(),
        }
    }

    /// Looks into a fault, and warns of it. After some, CUDA refuses every call until the process
    /// ends: the device then counts as missing, with one warning for all sorts. It may block.
    pub fn report(&self, error: &DeviceError) {
        let DeviceError::Fault(cause) = error else { return };
        if self.poison.get().is_none() && self.driver.free_memory().is_ok() {
            return log::warn!("a sort leaves the GPU: {error}");
        }
        let lost = DeviceError::Unavailable(format!("its CUDA context is poisoned, since {cause}"));
        if self.poison.set(lost.clone()).is_ok() {
            warn_of_loss(&lost);
        }
    }

    /// Makes `self` the device that `choice` names.
    #[cfg(all(test, feature = "emulator"))]
    pub(super) fn install(self, choice: DeviceChoice) -> &'static Self {
        Self::usable(Slot::of(choice).outcome.get_or_init(|| Ok(self))).unwrap()
    }
}

fn warn_of_loss(error: &DeviceError) {
    log::warn!("no sort of this process will run on the GPU: {error}");
}

struct DeviceRegions {
    driver: &'static dyn Driver,
    default_cap: usize,
}

impl Regions for DeviceRegions {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
        self.driver.allocate(bytes).map(DevicePtr::address)
    }

    unsafe fn release(&self, address: u64) {
        // SAFETY: by the caller's contract.
        unsafe { self.driver.free(DevicePtr(address)) }
    }

    fn cap(&self) -> Limit {
        let bytes = Some(DEVICE_CAP.load(Relaxed)).filter(|&cap| cap != UNSET).unwrap_or(self.default_cap);
        Limit { name: "the process's device memory cap", bytes }
    }
}
