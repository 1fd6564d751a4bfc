//! Pinned memory that kernels read and write, for a stream's small tables and results.
//!
//! A small copy would queue behind the megabytes that other streams have given the copy engines.

use super::{DevicePtr, HostBuffer, Kernel, Workspace};

const MAILBOX_BYTES: usize = 64 << 10;
const THREADS: usize = 256;

#[repr(C)]
pub(super) struct CopyWordsArgs {
    from: DevicePtr,
    to: DevicePtr,
    count: u32,
}

pub(super) const COPY_WORDS: Kernel<CopyWordsArgs> = Kernel::new(c"copy_words", THREADS);

/// The grid and the arguments.
pub(super) fn copy_words(from: DevicePtr, to: DevicePtr, bytes: usize) -> (usize, CopyWordsArgs) {
    let count = bytes / size_of::<u32>();
    (count.div_ceil(THREADS), CopyWordsArgs { from, to, count: count as u32 })
}

pub(super) struct Mailbox {
    memory: HostBuffer,
    on_device: DevicePtr,
    /// Queued kernels may use this many first bytes.
    claimed: usize,
}

impl Mailbox {
    /// `None` if no pinned memory is to be had.
    pub fn open(workspace: &Workspace) -> Option<Self> {
        let memory = workspace.allocate_host(MAILBOX_BYTES).ok().filter(HostBuffer::is_pinned)?;
        Some(Self { on_device: workspace.gpu.driver.device_address(memory.as_ptr()).ok()?, memory, claimed: 0 })
    }

    /// Bytes that no queued kernel uses, as the host and the device see them. `None` unless they are
    /// whole words, and fit.
    pub fn claim(&mut self, bytes: usize) -> Option<(&mut [u8], DevicePtr)> {
        let start = self.claimed;
        let room = self.memory.get_mut(start..start + bytes).filter(|_| bytes.is_multiple_of(size_of::<u32>()))?;
        self.claimed += bytes;
        Some((room, self.on_device.offset(start)))
    }

    /// The stream must have been synchronized.
    pub fn clear(&mut self) {
        self.claimed = 0;
    }

    /// What a kernel that has finished wrote `at` a claimed address.
    pub fn received(&self, at: DevicePtr, bytes: usize) -> &[u8] {
        &self.memory[(at.address() - self.on_device.address()) as usize..][..bytes]
    }
}
