//! The devices of the process, each opened at most once, and the caps on their pools.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;

use super::driver::{self, Driver, RawStream};
use super::host_memory::PinnedRegions;
use super::pool::{Pool, Regions};
use super::{DeviceError, DevicePtr, DeviceResult};

/// Large enough that a 10 GB upload makes few driver calls, and small enough for a 4 GB card.
const DEVICE_REGION_BYTES: usize = 64 << 20;
/// Holds two output chunks, and takes a thread about 5 ms to fault in and pin.
const PINNED_REGION_BYTES: usize = 16 << 20;

const UNSET: usize = usize::MAX;
static DEVICE_CAP: AtomicUsize = AtomicUsize::new(UNSET);
pub(super) static PINNED_CAP: AtomicUsize = AtomicUsize::new(1 << 30);

/// Caps the GPU memory that all sorts of this process hold together.
///
/// The default is 80% of what is free when the first sort opens the device. Memory that is in use
/// stays so; the cap applies to later allocations. `gpu_sort.device_memory_limit` can lower one
/// sort's share, but not raise it above this cap.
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
    pub(super) idle_streams: Mutex<Vec<RawStream>>,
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
        let outcome = Slot::of(choice).outcome.get()?;
        Some(outcome.as_ref().map_err(DeviceError::clone))
    }

    /// The first call creates the CUDA context, which blocks for some tenths of a second.
    pub fn open(choice: DeviceChoice) -> DeviceResult<&'static Self> {
        let slot = Slot::of(choice);
        let _opening = slot.opening.lock();
        let outcome = match slot.outcome.get() {
            Some(known) => known,
            None => match Self::create(choice) {
                Err(passing @ DeviceError::OutOfMemory(_)) => return Err(passing),
                lasting => slot.outcome.get_or_init(|| lasting),
            },
        };
        outcome.as_ref().map_err(DeviceError::clone)
    }

    fn create(choice: DeviceChoice) -> DeviceResult<Self> {
        let driver = driver::open(choice)?;
        let default_cap = driver.free_memory()? / 5 * 4;
        let driver = &*Box::leak(driver);
        let device_region = (!driver.checks_bounds()).then_some(DEVICE_REGION_BYTES);
        Ok(Self {
            driver,
            device_pool: Pool::new(DeviceRegions { driver, default_cap }, device_region),
            pinned_pool: Pool::new(PinnedRegions::new(driver), Some(PINNED_REGION_BYTES)),
            idle_streams: Mutex::default(),
        })
    }
}

pub(super) struct DeviceRegions {
    pub driver: &'static dyn Driver,
    pub default_cap: usize,
}

impl Regions for DeviceRegions {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
        self.driver.allocate(bytes).map(DevicePtr::address)
    }

    unsafe fn release(&self, address: u64) {
        // SAFETY: by the caller's contract.
        unsafe { self.driver.free(DevicePtr(address)) }
    }

    fn cap(&self) -> usize {
        match DEVICE_CAP.load(Relaxed) {
            UNSET => self.default_cap,
            cap => cap,
        }
    }

    fn cap_name(&self) -> &'static str {
        "the process's device memory cap"
    }
}
