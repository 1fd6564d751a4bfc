//! For tests: a device that lets a test step into each driver call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::address::DevicePtr;
use super::driver::{Driver, GpuInfo, Launch, RawStream};
use super::error::DeviceResult;
use super::gpu::{DeviceChoice, Gpu};

/// Gets the call's number and name, on the thread that makes it. An error is the call's.
type Hook = Arc<dyn Fn(usize, &'static str) -> DeviceResult<()> + Send + Sync>;

/// Passes every call on to a real driver, unless its hook objects.
pub struct Faulty {
    driver: &'static dyn Driver,
    pooled: bool,
    hook: Mutex<Hook>,
    calls: AtomicUsize,
}

impl Faulty {
    /// A new device of this process, with pools of its own under `cap`. Each device buffer is a driver
    /// call that can fail, unless it is `pooled`.
    pub fn over(gpu: &Gpu, cap: usize, pooled: bool) -> (&'static Self, &'static Gpu, DeviceChoice) {
        static ORDINAL: AtomicU16 = AtomicU16::new(2000);
        let hook: Mutex<Hook> = Mutex::new(Arc::new(|_, _| Ok(())));
        let faulty = &*Box::leak(Box::new(Self { driver: gpu.driver, pooled, hook, calls: AtomicUsize::new(0) }));
        let choice = DeviceChoice::Ordinal(ORDINAL.fetch_add(1, Relaxed));
        (faulty, Gpu::new(faulty, cap).install(choice), choice)
    }

    /// Calls are numbered from 0 again.
    pub fn set_hook(&self, hook: impl Fn(usize, &'static str) -> DeviceResult<()> + Send + Sync + 'static) {
        *self.hook.lock() = Arc::new(hook);
        self.calls.store(0, Relaxed);
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed)
    }

    fn call(&self, name: &'static str) -> DeviceResult<&dyn Driver> {
        let hook = Arc::clone(&self.hook.lock());
        hook(self.calls.fetch_add(1, Relaxed), name).map(|()| self.driver)
    }
}

impl Gpu {
    /// The bytes in use: of the device's pool, of the two host pools, and of the device's budget.
    pub fn bytes_in_use(&self) -> [usize; 3] {
        let on_host = self.pinned_pool.used_bytes() + self.pageable_pool.used_bytes();
        [self.device_pool.used_bytes(), on_host, self.device_pool.budget().reserved()]
    }
}

impl Driver for Faulty {
    fn describe(&self) -> DeviceResult<GpuInfo> {
        self.call("describe")?.describe()
    }

    fn checks_bounds(&self) -> bool {
        !self.pooled
    }

    fn allocate(&self, bytes: usize) -> DeviceResult<DevicePtr> {
        self.call("allocate")?.allocate(bytes)
    }

    unsafe fn free(&self, memory: DevicePtr) {
        // SAFETY: by the caller's contract.
        unsafe { self.driver.free(memory) }
    }

    unsafe fn pin(&self, memory: *mut u8, bytes: usize) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.call("pin")?.pin(memory, bytes) }
    }

    unsafe fn unpin(&self, memory: *mut u8) {
        // SAFETY: by the caller's contract.
        unsafe { self.driver.unpin(memory) }
    }

    fn create_stream(&self) -> DeviceResult<RawStream> {
        self.call("create_stream")?.create_stream()
    }

    /// Waits for the stream first, so that an injected error leaves no work running.
    fn synchronize(&self, stream: RawStream) -> DeviceResult<()> {
        self.driver.synchronize(stream).and(self.call("synchronize").map(drop))
    }

    unsafe fn upload(&self, stream: RawStream, from: *const [u8], to: DevicePtr) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.call("upload")?.upload(stream, from, to) }
    }

    unsafe fn download(&self, stream: RawStream, from: DevicePtr, to: *mut [u8]) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.call("download")?.download(stream, from, to) }
    }

    fn copy(&self, stream: RawStream, from: DevicePtr, to: DevicePtr, bytes: usize) -> DeviceResult<()> {
        self.call("copy")?.copy(stream, from, to, bytes)
    }

    fn fill(&self, stream: RawStream, memory: DevicePtr, bytes: usize, value: u8) -> DeviceResult<()> {
        self.call("fill")?.fill(stream, memory, bytes, value)
    }

    unsafe fn launch(&self, stream: RawStream, launch: Launch) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.call("launch")?.launch(stream, launch) }
    }
}
