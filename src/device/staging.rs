//! Upload through two small pinned slabs: one is filled while the other crosses the link.

use std::mem;
use std::sync::Arc;

use bytemuck::Pod;

use super::address::{ALIGNMENT, DevicePtr};
use super::error::{DeviceError, DeviceResult};
use super::host_buffer::HostBuffer;
use super::stream::Stream;
use super::uncached;
use super::workspace::{DeviceBuffer, Workspace};

/// Large enough to hide the cost of starting a copy.
const MAX_SLAB_BYTES: usize = 1 << 20;
const MIN_SLAB_BYTES: usize = 4 << 10;
/// Values are converted so many at a time, within the CPU's first-level cache.
const CONVERTED_AT_ONCE: usize = 256;

struct Slab {
    /// Declared first, so that its drop waits for the copy before the memory is released.
    stream: Stream,
    memory: HostBuffer,
}

impl Slab {
    fn new(workspace: &Arc<Workspace>, bytes: usize) -> DeviceResult<Self> {
        Ok(Self { stream: Stream::new(workspace)?, memory: workspace.allocate_host(bytes)? })
    }
}

fn slab_bytes(upload_bytes: usize) -> usize {
    (upload_bytes / 2).clamp(MIN_SLAB_BYTES, MAX_SLAB_BYTES) / MIN_SLAB_BYTES * MIN_SLAB_BYTES
}

/// The two slabs through which one thread uploads.
pub struct Stager {
    /// Invariant: no copy reads this slab.
    filling: Slab,
    copying: Slab,
}

impl Stager {
    /// For uploads of about `bytes` each. It pins no more than that, or than 2 MiB.
    pub fn new(workspace: &Arc<Workspace>, bytes: usize) -> DeviceResult<Self> {
        let slab_bytes = slab_bytes(bytes);
        Ok(Self { filling: Slab::new(workspace, slab_bytes)?, copying: Slab::new(workspace, slab_bytes)? })
    }

    /// Whether a new stager for uploads of `bytes` would be at most half as large again.
    pub fn suits(&self, bytes: usize) -> bool {
        2 * slab_bytes(bytes) <= 3 * self.filling.memory.len()
    }

    /// Fills `target` from its start.
    pub fn writer<'a>(&'a mut self, target: &'a DeviceBuffer) -> StagingWriter<'a> {
        StagingWriter { stager: self, target, sent: 0, staged: 0 }
    }

    /// Waits until everything has arrived.
    pub fn flush(&self) -> DeviceResult<()> {
        self.copying.stream.synchronize()
    }
}

/// Appends to one device buffer.
pub struct StagingWriter<'a> {
    stager: &'a mut Stager,
    target: &'a DeviceBuffer,
    sent: usize,
    staged: usize,
}

impl StagingWriter<'_> {
    /// Pads to [`ALIGNMENT`], and returns the address of the next byte.
    pub fn start_section(&mut self) -> DevicePtr {
        self.staged = self.staged.next_multiple_of(ALIGNMENT);
        self.target.ptr().offset(self.sent + self.staged)
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> DeviceResult<()> {
        while !bytes.is_empty() {
            let room = self.claim(bytes.len())?;
            let (now, later) = bytes.split_at(room.len());
            // SAFETY: no byte of the slab is claimed twice before `send` or `drop`, which both fence.
            unsafe { uncached::copy(room, now) };
            bytes = later;
        }
        Ok(())
    }

    /// Appends `convert` of each value.
    pub fn write_converted<T, U: Pod>(&mut self, values: &[T], mut convert: impl FnMut(&T) -> U) -> DeviceResult<()> {
        let mut converted = [U::zeroed(); CONVERTED_AT_ONCE];
        values.chunks(CONVERTED_AT_ONCE).try_for_each(|values| {
            converted.iter_mut().zip(values).for_each(|(slot, value)| *slot = convert(value));
            self.write(bytemuck::cast_slice(&converted[..values.len()]))
        })
    }

    /// Returns the bytes sent. The last of them may be still on their way.
    pub fn finish(mut self) -> DeviceResult<usize> {
        self.send().map(|()| self.sent)
    }

    /// The next bytes of the slab: at least one, and at most `wanted`.
    fn claim(&mut self, wanted: usize) -> DeviceResult<&mut [u8]> {
        let slab_bytes = self.stager.filling.memory.len();
        if self.staged == slab_bytes {
            self.send()?;
        }
        let start = self.staged;
        self.staged = slab_bytes.min(start + wanted);
        Ok(&mut self.stager.filling.memory[start..self.staged])
    }

    fn send(&mut self) -> DeviceResult<()> {
        let bytes = mem::take(&mut self.staged);
        if bytes == 0 {
            return Ok(());
        }
        if self.sent + bytes > self.target.bytes() {
            return Err(DeviceError::Fault("an upload is larger than its buffer".into()));
        }
        uncached::fence();
        let Stager { filling, copying } = self.stager;
        // SAFETY: the slab becomes `copying`, and is written again only after its stream has been
        // synchronized here, which also happens when queueing fails.
        let queued =
            unsafe { filling.stream.start_upload(&filling.memory[..bytes], self.target.ptr().offset(self.sent)) };
        mem::swap(filling, copying);
        self.sent += bytes;
        filling.stream.synchronize().and(queued)
    }
}

impl Drop for StagingWriter<'_> {
    fn drop(&mut self) {
        // After an error, the slab may go to another thread with stores still pending.
        uncached::fence();
    }
}
