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

fn map(bytes: usize) -> DeviceResult<MmapMut> {
    MmapMut::map_anon(bytes).map_err(|error| DeviceError::OutOfMemory(format!("host memory ({error})")))
}

/// Maps huge pages and registers them, which is several times faster than `cuMemHostAlloc`.
pub(super) struct PinnedRegions {
    driver: &'static dyn Driver,
    mappings: Mutex<HashMap<u64, MmapMut>>,
}

impl PinnedRegions {
    pub fn new(driver: &'static dyn Driver) -> Self {
        Self { driver, mappings: Mutex::default() }
    }
}

impl Regions for PinnedRegions {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
        // The slack lets the region start on a huge page. It is never touched, so it costs nothing.
        let mut mapping = map(bytes + PAGE_BYTES)?;
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        let skipped = mapping.as_ptr().align_offset(PAGE_BYTES);
        let region = &mut mapping[skipped..][..bytes];
        // Faulting the pages in here keeps that work out from under the driver's lock.
        for byte in region.iter_mut().step_by(SMALL_PAGE_BYTES) {
            *byte = 1;
        }
        let start = region.as_mut_ptr();
        // SAFETY: the mapping is kept until `release` has unpinned it.
        unsafe { self.driver.pin(start, bytes) }?;
        self.mappings.lock().insert(start as u64, mapping);
        Ok(start as u64)
    }

    unsafe fn release(&self, address: u64) {
        // SAFETY: `acquire` pinned this address, and the caller vouches that it is unused.
        unsafe { self.driver.unpin(address as *mut u8) };
        self.mappings.lock().remove(&address);
    }

    fn cap(&self) -> Limit {
        Limit { name: "the process's pinned memory cap", bytes: PINNED_CAP.load(Relaxed) }
    }
}

enum Backing {
    Pinned(Block),
    Pageable(MmapMut),
}

/// Initialised bytes, aligned to at least 256. Any thread may drop it, at any time after its sort.
pub struct HostBuffer {
    backing: Backing,
    len: usize,
}

// The pool's locks guard only its free list, which no panic leaves half changed.
impl RefUnwindSafe for HostBuffer {}

impl HostBuffer {
    pub(super) fn new(pinned: DeviceResult<Block>, len: usize) -> DeviceResult<Self> {
        let backing = match pinned {
            Ok(block) => Backing::Pinned(block),
            Err(_) => Backing::Pageable(map(len.max(1))?),
        };
        Ok(Self { backing, len })
    }

    pub(super) fn is_pinned(&self) -> bool {
        matches!(self.backing, Backing::Pinned(_))
    }

    /// Whether a consumer may keep this buffer for as long as it likes, without starving transfers
    /// of pinned memory.
    pub fn can_be_lent(&self) -> bool {
        match &self.backing {
            Backing::Pinned(block) => block.leaves_headroom(),
            Backing::Pageable(_) => true,
        }
    }
}

impl Deref for HostBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.backing {
            // SAFETY: the block is `len` or more bytes of a live mapping, and no other block overlaps it.
            Backing::Pinned(block) => unsafe { slice::from_raw_parts(block.address() as *const u8, self.len) },
            Backing::Pageable(mapping) => &mapping[..self.len],
        }
    }
}

impl DerefMut for HostBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.backing {
            // SAFETY: as in `deref`, and `self` is borrowed uniquely.
            Backing::Pinned(block) => unsafe { slice::from_raw_parts_mut(block.address() as *mut u8, self.len) },
            Backing::Pageable(mapping) => &mut mapping[..self.len],
        }
    }
}
