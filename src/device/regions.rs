//! The three sources of pooled memory: the device's, ordinary host memory, and pinned host memory.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use parking_lot::Mutex;

use super::address::DevicePtr;
use super::driver::Driver;
use super::error::{DeviceError, DeviceResult};
use super::pool::{PAGE_BYTES, RegionSource};

const SMALL_PAGE_BYTES: usize = 4096;
/// Each attempt to pin faults in a whole region, so after a refusal none is made for this long.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub struct DeviceRegions(pub &'static dyn Driver);

impl RegionSource for DeviceRegions {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
        self.0.allocate(bytes).map(DevicePtr::address)
    }

    unsafe fn release(&self, address: u64) {
        // SAFETY: by the caller's contract.
        unsafe { self.0.free(DevicePtr::new(address)) }
    }
}

/// Maps huge pages, which are many times faster to fault in than small ones.
#[derive(Default)]
pub struct PageableRegions(Mutex<HashMap<u64, MmapMut>>);

impl RegionSource for PageableRegions {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
        // The extra page lets the region start on a huge page. It is never touched, so it costs nothing.
        let mapping = MmapMut::map_anon(bytes + PAGE_BYTES);
        let mut mapping = mapping.map_err(|error| DeviceError::OutOfMemory(format!("host memory ({error})")))?;
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        let start = (mapping.as_mut_ptr() as usize).next_multiple_of(PAGE_BYTES) as u64;
        self.0.lock().insert(start, mapping);
        Ok(start)
    }

    unsafe fn release(&self, address: u64) {
        let _unmapped_outside_the_lock = self.0.lock().remove(&address);
    }
}

/// Registers huge pages with the driver, which is several times faster than `cuMemHostAlloc`.
pub struct PinnedRegions {
    driver: &'static dyn Driver,
    pages: PageableRegions,
    last_refusal: Mutex<Option<(Instant, DeviceError)>>,
}

impl PinnedRegions {
    pub fn new(driver: &'static dyn Driver) -> Self {
        Self { driver, pages: PageableRegions::default(), last_refusal: Mutex::default() }
    }
}

impl RegionSource for PinnedRegions {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
        if let Some((when, refusal)) = &*self.last_refusal.lock()
            && when.elapsed() < PAUSE_AFTER_REFUSAL
        {
            return Err(refusal.clone());
        }
        let address = self.pages.acquire(bytes)?;
        let start = address as *mut u8;
        // SAFETY: the mapping has `bytes` bytes, nothing else knows it yet, and it stays until `release`.
        let pinned = unsafe {
            // Faulting the pages in here keeps that work out from under the driver's lock.
            (0..bytes).step_by(SMALL_PAGE_BYTES).for_each(|offset| start.add(offset).write(1));
            self.driver.pin(start, bytes)
        };
        // A driver may keep pinned pages from a child of `fork`, which would then crash on a result that lies in them.
        #[cfg(target_os = "linux")]
        let _ = self.pages.0.lock().get(&address).map(|mapping| mapping.advise(memmap2::Advice::DoFork));
        pinned.map(|()| address).inspect_err(|refusal| {
            // SAFETY: the address was given to nobody.
            unsafe { self.pages.release(address) };
            if self.last_refusal.lock().replace((Instant::now(), refusal.clone())).is_none() {
                log::warn!("the driver refused to pin host memory, so transfers are slower: {refusal}");
            }
        })
    }

    unsafe fn release(&self, address: u64) {
        // SAFETY: `acquire` mapped and pinned this address, and the caller vouches that it is unused.
        unsafe {
            self.driver.unpin(address as *mut u8);
            self.pages.release(address);
        }
    }
}
