//! For tests: a device on which one chosen driver call fails.

use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use super::driver::{Driver, Launch, RawStream};
use super::gpu::DeviceRegions;
use super::host_memory::PinnedRegions;
use super::pool::Pool;
use super::{DeviceError, DevicePtr, DeviceResult, Gpu};

/// Passes every call on to a real driver, but for one.
pub struct Faulty {
    driver: &'static dyn Driver,
    error: DeviceError,
    calls_until_fault: AtomicIsize,
}

impl Faulty {
    /// A device with pools of its own, whose call number `call` fails with `error`.
    pub fn over(gpu: &Gpu, call: usize, error: DeviceError) -> (&'static Self, &'static Gpu) {
        let faulty = Self { driver: gpu.driver, error, calls_until_fault: AtomicIsize::new(call as isize) };
        let driver = &*Box::leak(Box::new(faulty));
        // Without pooling, each buffer is a call that can fail.
        let device_pool = Pool::new(DeviceRegions { driver, default_cap: usize::MAX }, None);
        let pinned_pool = Pool::new(PinnedRegions::new(driver), None);
        (driver, Box::leak(Box::new(Gpu { driver, device_pool, pinned_pool, idle_streams: Default::default() })))
    }

    pub fn has_failed(&self) -> bool {
        self.calls_until_fault.load(Relaxed) < 0
    }

    fn call(&self) -> DeviceResult<&dyn Driver> {
        if self.calls_until_fault.fetch_sub(1, Relaxed) == 0 { Err(self.error.clone()) } else { Ok(self.driver) }
    }
}

impl Gpu {
    /// The bytes that have not come back to the pools.
    pub fn leaked_bytes(&self) -> usize {
        self.device_pool.used() + self.pinned_pool.used()
    }
}

impl Driver for Faulty {
    fn free_memory(&self) -> DeviceResult<usize> {
        self.call()?.free_memory()
    }

    fn checks_bounds(&self) -> bool {
        self.driver.checks_bounds()
    }

    fn allocate(&self, bytes: usize) -> DeviceResult<DevicePtr> {
        self.call()?.allocate(bytes)
    }

    unsafe fn free(&self, memory: DevicePtr) {
        // SAFETY: by the caller's contract.
        unsafe { self.driver.free(memory) }
    }

    unsafe fn pin(&self, memory: *mut u8, bytes: usize) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.call()?.pin(memory, bytes) }
    }

    unsafe fn unpin(&self, memory: *mut u8) {
        // SAFETY: by the caller's contract.
        unsafe { self.driver.unpin(memory) }
    }

    fn create_stream(&self) -> DeviceResult<RawStream> {
        self.call()?.create_stream()
    }

    /// The work is over even when the call fails.
    fn synchronize(&self, stream: RawStream) -> DeviceResult<()> {
        self.driver.synchronize(stream).and(self.call().map(drop))
    }

    unsafe fn upload(&self, stream: RawStream, from: *const [u8], to: DevicePtr) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.call()?.upload(stream, from, to) }
    }

    unsafe fn download(&self, stream: RawStream, from: DevicePtr, to: *mut [u8]) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.call()?.download(stream, from, to) }
    }

    fn copy(&self, stream: RawStream, from: DevicePtr, to: DevicePtr, bytes: usize) -> DeviceResult<()> {
        self.call()?.copy(stream, from, to, bytes)
    }

    fn fill(&self, stream: RawStream, memory: DevicePtr, bytes: usize, value: u8) -> DeviceResult<()> {
        self.call()?.fill(stream, memory, bytes, value)
    }

    unsafe fn launch(&self, stream: RawStream, launch: Launch) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { self.call()?.launch(stream, launch) }
    }
}
