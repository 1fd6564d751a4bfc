//! An ordered queue of work on the device.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;

use super::address::DevicePtr;
use super::driver::{Driver, Launch, RawStream};
use super::error::{DeviceError, DeviceResult};
use super::host_buffer::HostBuffer;
use super::workspace::{DeviceBuffer, Workspace};

/// A kernel of `kernels/`, and the `#[repr(C)]` mirror of the struct that it takes.
///
/// The emulator checks the name, the block size and the struct's size against the C++, and a test
/// compares the offsets of all fields.
pub struct Kernel<Args> {
    name: &'static CStr,
    threads: usize,
    args: PhantomData<fn(&Args)>,
}

impl<Args> Kernel<Args> {
    pub const fn new(name: &'static CStr, threads: usize) -> Self {
        Self { name, threads, args: PhantomData }
    }
}

/// Waits for its work when dropped. One thread uses it at a time.
pub struct Stream {
    raw: RawStream,
    workspace: Arc<Workspace>,
    /// Whether work was queued since the last wait.
    busy: Cell<bool>,
    /// Whether it goes back to the pool, or is the caller's.
    pooled: bool,
    /// Owners of memory of other workspaces that the queued work reads.
    kept_alive: RefCell<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Stream {
    pub fn new(workspace: &Arc<Workspace>) -> DeviceResult<Self> {
        let idle = workspace.gpu.idle_streams.lock().pop();
        let raw = idle.map_or_else(|| workspace.gpu.driver.create_stream(), Ok)?;
        Ok(Self::open(workspace, raw, true))
    }

    /// # Safety
    /// `handle` is a `CUstream` of the workspace's context, and outlives the result.
    pub unsafe fn borrowed(workspace: &Arc<Workspace>, handle: usize) -> Self {
        Self::open(workspace, RawStream(handle), false)
    }

    fn open(workspace: &Arc<Workspace>, raw: RawStream, pooled: bool) -> Self {
        workspace.stream_opened();
        Self { raw, workspace: Arc::clone(workspace), busy: Cell::new(false), pooled, kept_alive: RefCell::default() }
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    /// Holds `owner` until the stream's last work is over. Buffers of another workspace need that,
    /// because their workspace does not wait for this stream.
    pub fn keep_alive(&self, owner: &Arc<impl Any + Send + Sync>) {
        self.kept_alive.borrow_mut().push(Arc::clone(owner) as _);
    }

    /// The driver, for a call that queues work.
    fn queue(&self) -> &'static dyn Driver {
        self.busy.set(true);
        self.workspace.gpu.driver
    }

    fn wait(&self) -> DeviceResult<()> {
        let _freed_after_the_wait = self.workspace.take_reclaimable();
        if self.busy.replace(false) { self.workspace.gpu.driver.synchronize(self.raw) } else { Ok(()) }
    }

    pub fn synchronize(&self) -> DeviceResult<()> {
        self.wait()?;
        self.workspace.client().check_cancelled()
    }

    /// Room for `count` values of `T`, with undefined contents.
    pub fn allocate<T>(&self, count: usize) -> DeviceResult<DeviceBuffer> {
        let bytes = count * size_of::<T>();
        match self.workspace.allocate_if_free(bytes) {
            Err(DeviceError::OutOfMemory(_)) => {
                // Buffers that were dropped since the last wait may make the room.
                self.synchronize()?;
                self.workspace.allocate(bytes)
            }
            result => result,
        }
    }

    /// `count` values of `T`, every byte of which is `byte`.
    pub fn filled<T>(&self, count: usize, byte: u8) -> DeviceResult<DeviceBuffer> {
        let buffer = self.allocate::<T>(count)?;
        self.queue().fill(self.raw, buffer.ptr(), buffer.bytes(), byte)?;
        Ok(buffer)
    }

    pub fn copy(&self, from: DevicePtr, to: DevicePtr, bytes: usize) -> DeviceResult<()> {
        self.queue().copy(self.raw, from, to, bytes)
    }

    /// Copies a small table to the device, and waits.
    pub fn write<T: Pod>(&self, values: &[T]) -> DeviceResult<DeviceBuffer> {
        let buffer = self.allocate::<T>(values.len())?;
        self.upload(bytemuck::cast_slice(values), buffer.ptr())?;
        Ok(buffer)
    }

    /// Waits for the queued work and for the copy.
    pub fn upload(&self, from: &[u8], to: DevicePtr) -> DeviceResult<()> {
        // SAFETY: the stream is synchronized while `from` is still borrowed, also after an error.
        let queued = unsafe { self.start_upload(from, to) };
        self.synchronize().and(queued)
    }

    /// # Safety
    /// `from` stays valid and unchanged until this stream is synchronized or dropped.
    pub(super) unsafe fn start_upload(&self, from: &[u8], to: DevicePtr) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.queue().upload(self.raw, from, to) }
    }

    /// Waits for the queued work and for the copy.
    pub fn download(&self, from: DevicePtr, to: &mut [u8]) -> DeviceResult<()> {
        // SAFETY: the stream is synchronized while `to` is still borrowed, also after an error.
        let queued = unsafe { self.queue().download(self.raw, from, to) };
        self.synchronize().and(queued)
    }

    pub fn read<T: Pod>(&self, from: DevicePtr) -> DeviceResult<T> {
        let mut value = T::zeroed();
        self.download(from, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    pub fn read_many<T: Pod>(&self, from: DevicePtr, count: usize) -> DeviceResult<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.download(from, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// For bytes that are too many for a copy to ordinary memory. It waits for nothing if there are none.
    pub fn read_pinned(&self, from: DevicePtr, bytes: usize) -> DeviceResult<HostBuffer> {
        let mut memory = self.workspace.allocate_host(bytes)?;
        if bytes > 0 {
            self.download(from, &mut memory)?;
        }
        Ok(memory)
    }

    /// Queues `kernel`, unless there are no blocks.
    ///
    /// # Safety
    /// `Args` mirrors the kernel's struct. Every address in `args` is of a buffer that this stream's workspace
    /// owns or that the stream keeps alive, and that is as large as the kernel takes it to be.
    pub unsafe fn launch<Args>(&self, kernel: &Kernel<Args>, blocks: usize, args: &Args) -> DeviceResult<()> {
        if blocks == 0 {
            return Ok(());
        }
        let too_many = |_| DeviceError::Fault(format!("{:?} needs {blocks} blocks", kernel.name));
        let launch = Launch {
            kernel: kernel.name,
            blocks: blocks.try_into().map_err(too_many)?,
            threads: kernel.threads as u32,
            args: ptr::from_ref(args).cast(),
            args_size: size_of::<Args>(),
        };
        // SAFETY: by the caller's contract.
        unsafe { self.queue().launch(self.raw, launch) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Nobody is left to hear of an error, and the work is over either way.
        let _ = self.wait();
        self.workspace.stream_closed();
        if self.pooled {
            self.workspace.gpu.idle_streams.lock().push(self.raw);
        }
    }
}
