//! Upload through two small pinned slabs: one is filled while the other crosses the link.

use std::mem;
use std::sync::Arc;

use bytemuck::Pod;

use super::{ALIGNMENT, DeviceBuffer, DeviceError, DevicePtr, DeviceResult, HostBuffer, Stream, Workspace};

/// Small enough to be still in the CPU's cache when the GPU reads it, and large enough to hide the
/// cost of starting a copy.
const MAX_SLAB_BYTES: usize = 1 << 20;
const MIN_SLAB_BYTES: usize = 4 << 10;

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

/// One thread's way to the device.
pub struct Stager {
    /// Invariant: no copy reads this slab.
    filling: Slab,
    copying: Slab,
}

impl Stager {
    /// For uploads of about `bytes` each. It pins no more than that, or than 2 MiB.
    pub fn new(workspace: &Arc<Workspace>, bytes: usize) -> DeviceResult<Self> {
        let slab_bytes = (bytes / 2).clamp(MIN_SLAB_BYTES, MAX_SLAB_BYTES) / MIN_SLAB_BYTES * MIN_SLAB_BYTES;
        Ok(Self { filling: Slab::new(workspace, slab_bytes)?, copying: Slab::new(workspace, slab_bytes)? })
    }

    /// Fills `target` from its start with what `write` appends. The last bytes may be still on
    /// their way when this returns.
    pub fn upload<T>(
        &mut self,
        target: &DeviceBuffer,
        write: impl FnOnce(&mut Writer) -> DeviceResult<T>,
    ) -> DeviceResult<T> {
        let mut writer = Writer { stager: self, target, sent: 0, staged: 0 };
        let result = write(&mut writer)?;
        writer.send()?;
        Ok(result)
    }

    /// Waits until everything has arrived.
    pub fn flush(&self) -> DeviceResult<()> {
        self.copying.stream.synchronize()
    }
}

/// Appends to one device buffer.
pub struct Writer<'a> {
    stager: &'a mut Stager,
    target: &'a DeviceBuffer,
    sent: usize,
    staged: usize,
}

impl Writer<'_> {
    /// Pads to [`ALIGNMENT`], and returns the address of the next byte.
    pub fn start_section(&mut self) -> DevicePtr {
        self.staged = self.staged.next_multiple_of(ALIGNMENT);
        self.target.ptr().offset(self.sent + self.staged)
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> DeviceResult<()> {
        while !bytes.is_empty() {
            let room = self.claim(bytes.len())?;
            let (now, later) = bytes.split_at(room.len());
            room.copy_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    /// Appends `convert` of each value. The section so far must hold only values of type `U`.
    pub fn write_converted<T, U: Pod>(
        &mut self,
        mut values: &[T],
        mut convert: impl FnMut(&T) -> U,
    ) -> DeviceResult<()> {
        while !values.is_empty() {
            let room: &mut [U] = bytemuck::cast_slice_mut(self.claim(values.len() * size_of::<U>())?);
            let (now, later) = values.split_at(room.len());
            for (slot, value) in room.iter_mut().zip(now) {
                *slot = convert(value);
            }
            values = later;
        }
        Ok(())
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
