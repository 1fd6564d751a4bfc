//! Host memory for transfers and results.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::{process, slice};

use super::pool::Block;

/// Initialised bytes, aligned to at least 256. Any thread may drop it, also after its query has ended.
pub struct HostBuffer {
    block: ManuallyDrop<Block>,
    len: usize,
    process: u32,
}

impl HostBuffer {
    /// # Safety
    /// `block` has at least `len` bytes, and is from a pool of initialised host memory.
    pub(super) unsafe fn new(block: Block, len: usize) -> Self {
        Self { block: ManuallyDrop::new(block), len, process: process::id() }
    }

    pub(super) fn leaves_headroom(&self) -> bool {
        self.block.leaves_headroom()
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // In a child of `fork`, a thread that no longer exists may hold the pool's lock.
        if self.process == process::id() {
            // SAFETY: the block is not used again.
            unsafe { ManuallyDrop::drop(&mut self.block) }
        }
    }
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
