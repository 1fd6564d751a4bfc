//! What the rest of the crate asks of a device.

use std::any::Any;
use std::ffi::{CStr, c_void};

use crate::device::address::DevicePtr;
use crate::device::error::DeviceResult;

/// A queue of copies and launches that run in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawStream(pub usize);

/// A kernel, its grid and its one argument.
pub struct Launch {
    pub kernel: &'static CStr,
    pub blocks: u32,
    pub threads: u32,
    pub args: *const c_void,
    #[cfg_attr(not(feature = "emulator"), expect(dead_code, reason = "CUDA knows the size"))]
    pub args_size: usize,
}

/// A GPU that is ready for use. See [`GpuInfo::of`].
///
/// ```
/// use datafusion_gpu_sort::{DeviceChoice, GpuInfo};
///
/// let free_bytes = GpuInfo::of(DeviceChoice::Auto).map_or(0, |gpu| gpu.free_bytes);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The card's name, such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// Major and minor.
    pub compute_capability: (i32, i32),
    /// The newest CUDA that the driver supports, major and minor.
    pub cuda_version: (i32, i32),
    /// All the card's memory.
    pub total_bytes: usize,
    /// The memory that no process has taken.
    pub free_bytes: usize,
}

/// One device with the kernels loaded. Any thread may call any method, and keeps its own current context.
///
/// Work on a stream may start at any time until [`Self::synchronize`] returns for that stream.
/// After that it is over, also when the call reports an error.
pub trait Driver: Send + Sync {
    /// Makes the device's context this thread's current one, until the result is dropped.
    fn make_current(&self) -> DeviceResult<Box<dyn Any>> {
        Ok(Box::new(()))
    }

    fn describe(&self) -> DeviceResult<GpuInfo>;

    /// Whether accesses are checked against the bounds of allocations, which pooling would hide.
    fn checks_bounds(&self) -> bool;

    fn allocate(&self, bytes: usize) -> DeviceResult<DevicePtr>;

    /// # Safety
    /// `memory` came from [`Self::allocate`], and no queued work uses it.
    unsafe fn free(&self, memory: DevicePtr);

    /// # Safety
    /// The range stays mapped until [`Self::unpin`].
    unsafe fn pin(&self, memory: *mut u8, bytes: usize) -> DeviceResult<()>;

    /// # Safety
    /// `memory` was given to [`Self::pin`], and no queued work uses it.
    unsafe fn unpin(&self, memory: *mut u8);

    /// Streams are pooled, and live as long as the process.
    fn create_stream(&self) -> DeviceResult<RawStream>;

    fn synchronize(&self, stream: RawStream) -> DeviceResult<()>;

    /// # Safety
    /// `from` stays valid and unchanged until the stream is synchronized.
    unsafe fn upload(&self, stream: RawStream, from: *const [u8], to: DevicePtr) -> DeviceResult<()>;

    /// # Safety
    /// `to` stays valid and otherwise unused until the stream is synchronized.
    unsafe fn download(&self, stream: RawStream, from: DevicePtr, to: *mut [u8]) -> DeviceResult<()>;

    fn copy(&self, stream: RawStream, from: DevicePtr, to: DevicePtr, bytes: usize) -> DeviceResult<()>;

    fn fill(&self, stream: RawStream, memory: DevicePtr, bytes: usize, value: u8) -> DeviceResult<()>;

    /// # Safety
    /// `launch.args` points to the struct that the kernel takes. It is copied during the call.
    /// The addresses in it stay valid until the stream is synchronized.
    unsafe fn launch(&self, stream: RawStream, launch: Launch) -> DeviceResult<()>;
}
