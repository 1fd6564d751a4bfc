//! The GPUs of the process, each opened at most once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cache::Cache;
use super::caps::Cap;
use super::driver::{Cuda, Driver, GpuInfo, RawStream};
use super::error::{DeviceError, DeviceResult};
use super::pool::{Policy, Pool};
use super::regions::{DeviceRegions, PageableRegions, PinnedRegions};

// The pools keep a little spare memory for good, because growing one takes longer than a small sort.
/// Regions are large enough that a 10 GB upload makes few driver calls, and small enough for a 4 GB card.
const DEVICE_POOL: Policy =
    Policy { region: 64 << 20, max_blocks: usize::MAX, max_spare: usize::MAX, min_spare: 64 << 20 };
/// A region holds two output chunks, and takes a thread about 5 ms to fault in and pin. Threads grow
/// the pool side by side, so small blocks get small regions.
const PINNED_POOL: Policy = Policy { region: 16 << 20, max_blocks: 2, max_spare: usize::MAX, min_spare: 32 << 20 };
/// This pool has no cap, so it keeps only a fixed amount for the next sort.
const PAGEABLE_POOL: Policy = Policy { region: 16 << 20, max_blocks: 2, max_spare: 2 << 30, min_spare: 0 };

/// Memory goes back to the driver when it has been idle for one to two of these.
const SWEEP_PERIOD: Duration = Duration::from_secs(5);
/// After a GPU was busy or full, sorts stay on the CPU for this long before one tries to open it again.
const PAUSE_AFTER_BUSY: Duration = Duration::from_secs(5);

/// The value of the option `gpu_sort.device`.
///
/// ```
/// use datafusion_gpu_sort::{DeviceChoice, GpuSortOptions};
///
/// let mut options = GpuSortOptions::default();
/// options.device = DeviceChoice::Ordinal(1);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first GPU that CUDA lists. On a Ballista executor, whichever has the most memory free.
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
    /// For the results and sorted runs that the pinned pool has no room for.
    pub(super) pageable_pool: Arc<Pool>,
    pub(super) idle_streams: Mutex<Vec<RawStream>>,
    pub cache: Cache,
    /// Each client holds a reference.
    pub(super) clients: Arc<()>,
    /// Set once the context is known to be unusable.
    poison: OnceLock<DeviceError>,
}

/// What is known of one [`DeviceChoice`].
#[derive(Default)]
struct Slot {
    opening: Mutex<()>,
    /// The open device, or the reason why it can never be opened.
    outcome: OnceLock<DeviceResult<Gpu>>,
    /// The last failure that may pass, and its time.
    last_busy: Mutex<Option<(Instant, DeviceError)>>,
}

impl Slot {
    fn of(choice: DeviceChoice) -> &'static Self {
        static SLOTS: LazyLock<Mutex<HashMap<DeviceChoice, &Slot>>> = LazyLock::new(Mutex::default);
        let choice = if choice == DeviceChoice::Auto { DeviceChoice::Ordinal(0) } else { choice };
        SLOTS.lock().entry(choice).or_insert_with(|| Box::leak(Box::default()))
    }
}

impl Gpu {
    /// What an earlier [`Self::open`] found, or `None` if the device is cold. Never blocks.
    pub fn opened(choice: DeviceChoice) -> Option<DeviceResult<&'static Self>> {
        let slot = Slot::of(choice);
        slot.outcome.get().map(Self::usable).or_else(|| {
            let recent = slot.last_busy.lock().clone().filter(|(when, _)| when.elapsed() < PAUSE_AFTER_BUSY);
            recent.map(|(_, error)| Err(error))
        })
    }

    /// Fails if `choice` needs a driver that is missing or too old. It loads the driver, but starts no GPU.
    pub fn check_driver(choice: DeviceChoice) -> DeviceResult<()> {
        match choice {
            _ if matches!(Self::opened(choice), Some(Ok(_))) => Ok(()),
            DeviceChoice::Auto | DeviceChoice::Ordinal(_) => Cuda::check_installed(),
            #[cfg(feature = "emulator")]
            DeviceChoice::Emulator => Ok(()),
        }
    }

    /// The first call creates the CUDA context, which blocks for some tenths of a second.
    pub fn open(choice: DeviceChoice) -> DeviceResult<&'static Self> {
        let slot = Slot::of(choice);
        let _opening = slot.opening.lock();
        if let Some(known) = slot.outcome.get() {
            return Self::usable(known);
        }
        match Self::create(choice) {
            Err(DeviceError::Busy(cause)) => {
                let error = DeviceError::Busy(cause);
                if slot.last_busy.lock().replace((Instant::now(), error.clone())).is_none() {
                    log::warn!("sorts run on the CPU for now: {error}");
                }
                Err(error)
            }
            lasting => Self::usable(slot.outcome.get_or_init(|| lasting.inspect_err(warn_of_loss))),
        }
    }

    fn usable(outcome: &'static DeviceResult<Self>) -> DeviceResult<&'static Self> {
        let gpu = outcome.as_ref().map_err(DeviceError::clone)?;
        gpu.poison.get().cloned().map_or(Ok(gpu), Err)
    }

    fn create(choice: DeviceChoice) -> DeviceResult<Self> {
        let driver: Box<dyn Driver> = match choice {
            DeviceChoice::Auto => Box::new(open_cuda(0)?),
            DeviceChoice::Ordinal(ordinal) => Box::new(open_cuda(ordinal)?),
            #[cfg(feature = "emulator")]
            DeviceChoice::Emulator => Box::new(super::driver::Emulator::default()),
        };
        let default_cap = driver.describe()?.free_bytes / 5 * 4;
        let gpu = Self::new(Box::leak(driver), default_cap);
        let pools = [&gpu.device_pool, &gpu.pinned_pool, &gpu.pageable_pool].map(Arc::clone);
        let sweeper = thread::Builder::new().name("gpu-sort-sweeper".into()).spawn(move || {
            loop {
                thread::sleep(SWEEP_PERIOD);
                pools.iter().for_each(|pool| pool.sweep());
            }
        });
        sweeper.map(|_| gpu).map_err(|error| DeviceError::Busy(format!("no thread could be started ({error})")))
    }

    pub(super) fn new(driver: &'static dyn Driver, default_cap: usize) -> Self {
        let cap = Cap::device(default_cap);
        // Under a small cap the regions are small, so that releasing some makes room for a large block.
        let pooled = Policy { region: DEVICE_POOL.region.min(cap.blocks.limit().bytes / 32), ..DEVICE_POOL };
        let policy = if driver.checks_bounds() { Policy::NO_POOLING } else { pooled };
        Self {
            driver,
            device_pool: Pool::new(DeviceRegions(driver), policy, cap),
            pinned_pool: Pool::new(PinnedRegions::new(driver), PINNED_POOL, Cap::pinned()),
            pageable_pool: Pool::new(PageableRegions::default(), PAGEABLE_POOL, Cap::none()),
            idle_streams: Mutex::default(),
            cache: Cache::default(),
            clients: Arc::default(),
            poison: OnceLock::new(),
        }
    }

    pub fn describe(&self) -> DeviceResult<GpuInfo> {
        self.driver.describe()
    }

    /// The free memory, as a share for each client if there were one more. Those that have just begun have not taken theirs yet.
    pub(super) fn room_for_another(&self) -> usize {
        let budget = self.device_pool.budget();
        budget.limit().bytes.saturating_sub(budget.reserved()) / Arc::strong_count(&self.clients)
    }

    /// Every GPU that CUDA lists. If that fails, the first, whose opening will say why.
    #[cfg(feature = "ballista")]
    pub fn all_visible() -> Vec<DeviceChoice> {
        (0..Cuda::count().unwrap_or(0).max(1)).map(DeviceChoice::Ordinal).collect()
    }

    /// Runs `work` with this GPU's context current, and then restores the thread's own.
    pub fn with_context<T>(&self, work: impl FnOnce() -> T) -> DeviceResult<T> {
        let _current = self.driver.make_current()?;
        Ok(work())
    }

    /// Logs a fault, and finds out whether the context has survived it. It may block.
    ///
    /// After some faults CUDA refuses every call until the process ends. The device then counts as
    /// missing, with one warning for all sorts.
    pub fn report(&self, error: &DeviceError) {
        let DeviceError::Fault(cause) = error else { return };
        if self.poison.get().is_none() && self.describe().is_ok() {
            return log::warn!("a sort leaves the GPU: {error}");
        }
        let lost = DeviceError::Unavailable(format!("its CUDA context is poisoned, since {cause}"));
        if self.poison.set(lost.clone()).is_ok() {
            warn_of_loss(&lost);
            self.cache.evict_all();
        }
    }

    /// Makes `self` the device that `choice` names.
    #[cfg(all(test, feature = "emulator"))]
    pub(super) fn install(self, choice: DeviceChoice) -> &'static Self {
        Self::usable(Slot::of(choice).outcome.get_or_init(|| Ok(self))).unwrap()
    }
}

/// Fails with [`DeviceError::Busy`] if a later attempt may succeed, and [`DeviceError::Unavailable`] if not.
fn open_cuda(ordinal: u16) -> DeviceResult<Cuda> {
    let opened = Cuda::count().and_then(|count| match ordinal < count {
        true => Cuda::open(ordinal),
        false => Err(DeviceError::Unavailable(format!("there is no device {ordinal} among the {count} visible"))),
    });
    opened.map_err(|error| match error {
        DeviceError::Fault(cause) => DeviceError::Unavailable(cause),
        DeviceError::OutOfMemory(_) => DeviceError::Busy("its memory is full".into()),
        other => other,
    })
}

fn warn_of_loss(error: &DeviceError) {
    log::warn!("no sort of this process will run on the GPU: {error}");
}
