//! Host memory for transfers: pinned where the pool has some, ordinary otherwise.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut, Range};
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

/// Zeroed memory that starts on a huge page, since those are many times faster to fault in and to free.
struct Mapping {
    memory: MmapMut,
    range: Range<usize>,
}

impl Mapping {
    fn new(bytes: usize) -> DeviceResult<Self> {
        // The slack is never touched, so it costs nothing.
        let memory = MmapMut::map_anon(bytes + 2 * PAGE_BYTES);
        let memory = memory.map_err(|error| DeviceError::OutOfMemory(format!("host memory ({error})")))?;
        let start = memory.as_ptr().align_offset(PAGE_BYTES);
        // A last huge page that would be more than an eighth of waste is left to small ones.
        #[cfg(target_os = "linux")]
        let _ = memory.advise_range(
            memmap2::Advice::HugePage,
            start,
            (bytes + (bytes / 8).min(PAGE_BYTES - 1)) / PAGE_BYTES * PAGE_BYTES,
        );
        Ok(Self { memory, range: start..start + bytes })
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[self.range.clone()]
    }
}

/// Maps huge pages and registers them, which is several times faster than `cuMemHostAlloc`.
pub(super) struct PinnedRegions {
    driver: &'static dyn Driver,
    mappings: Mutex<HashMap<u64, Mapping>>,
}

impl PinnedRegions {
    pub fn new(driver: &'static dyn Driver) -> Self {
        Self { driver, mappings: Mutex::default() }
    }
}

impl Regions for PinnedRegions {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
        let mut mapping = Mapping::new(bytes)?;
        let region = mapping.bytes();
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
    Pageable(Mapping),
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
        pinned.map_or_else(|_| Self::pageable(len), |block| Ok(Self { backing: Backing::Pinned(block), len }))
    }

    fn pageable(len: usize) -> DeviceResult<Self> {
        Ok(Self { backing: Backing::Pageable(Mapping::new(len)?), len })
    }

    pub(super) fn is_pinned(&self) -> bool {
        matches!(self.backing, Backing::Pinned(_))
    }

    /// The same bytes, in a buffer that a consumer may keep for as long as it likes without starving
    /// transfers of pinned memory.
    pub fn into_lendable(self) -> DeviceResult<Self> {
        match &self.backing {
            Backing::Pinned(block) if !block.leaves_headroom() => {
                let mut copy = Self::pageable(self.len)?;
                copy.copy_from_slice(&self);
                Ok(copy)
            }
            _ => Ok(self),
        }
    }
}

impl Deref for HostBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.backing {
            // SAFETY: the block is `len` or more bytes of a live mapping, and no other block overlaps it.
            Backing::Pinned(block) => unsafe { slice::from_raw_parts(block.address() as *const u8, self.len) },
            Backing::Pageable(mapping) => &mapping.memory[mapping.range.clone()],
        }
    }
}

impl DerefMut for HostBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.backing {
            // SAFETY: as in `deref`, and `self` is borrowed uniquely.
            Backing::Pinned(block) => unsafe { slice::from_raw_parts_mut(block.address() as *mut u8, self.len) },
            Backing::Pageable(mapping) => mapping.bytes(),
        }
    }
}
