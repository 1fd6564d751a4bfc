//! Host memory for transfers: pinned where the pool has some, ordinary otherwise.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapMut;
use parking_lot::Mutex;

use super::driver::Driver;
use super::gpu::PINNED_CAP;
use super::pool::{Block, PAGE_BYTES, Regions};
use super::quota::Limit;
use super::{DeviceError, DeviceResult};

const SMALL_PAGE_BYTES: usize = 4096;

/// Maps huge pages, which are many times faster to fault in. To register them is also several times
/// faster than `cuMemHostAlloc`.
pub(super) struct HostRegions {
    pinned_by: Option<&'static dyn Driver>,
    mappings: Mutex<HashMap<u64, MmapMut>>,
}

impl HostRegions {
    pub fn new(pinned_by: Option<&'static dyn Driver>) -> Self {
        Self { pinned_by, mappings: Mutex::default() }
    }
}

impl Regions for HostRegions {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
        // The slack lets the region start on a huge page. It is never touched, so it costs nothing.
        let mapping = MmapMut::map_anon(bytes + PAGE_BYTES);
        let mut mapping = mapping.map_err(|error| DeviceError::OutOfMemory(format!("host memory ({error})")))?;
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        let skipped = mapping.as_ptr().align_offset(PAGE_BYTES);
        let region = &mut mapping[skipped..][..bytes];
        if let Some(driver) = self.pinned_by {
            // Faulting the pages in here keeps that work out from under the driver's lock.
            region.iter_mut().step_by(SMALL_PAGE_BYTES).for_each(|byte| *byte = 1);
            // SAFETY: the mapping is kept until `release` has unpinned it.
            unsafe { driver.pin(region.as_mut_ptr(), bytes) }?;
        }
        let start = region.as_mut_ptr() as u64;
        self.mappings.lock().insert(start, mapping);
        Ok(start)
    }

    unsafe fn release(&self, address: u64) {
        if let Some(driver) = self.pinned_by {
            // SAFETY: `acquire` pinned this address, and the caller vouches that it is unused.
            unsafe { driver.unpin(address as *mut u8) };
        }
        let _unmapped_outside_the_lock = self.mappings.lock().remove(&address);
    }

    fn cap(&self) -> Limit {
        match self.pinned_by {
            Some(_) => Limit { name: "the process's pinned memory cap", bytes: PINNED_CAP.load(Relaxed) },
            None => Limit::NONE,
        }
    }
}

/// Initialised bytes, aligned to at least 256. Any thread may drop it, at any time after its sort.
pub struct HostBuffer {
    /// Of a pool of [`HostRegions`].
    pub(super) block: Block,
    pub(super) len: usize,
}

// The pool's locks guard only its free list, which no panic leaves half changed.
impl RefUnwindSafe for HostBuffer {}

impl Deref for HostBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block is `len` or more bytes of a live mapping, and no other block overlaps it.
        unsafe { slice::from_raw_parts(self.block.address() as *const u8, self.len) }
    }
}

impl DerefMut for HostBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed uniquely.
        unsafe { slice::from_raw_parts_mut(self.block.address() as *mut u8, self.len) }
    }
}
