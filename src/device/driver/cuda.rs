//! The driver interface on a real GPU. It uses the primary context, which other CUDA libraries share.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::{env, ptr};

use parking_lot::{Mutex, RwLock};

use super::image;
use super::interface::{Driver, GpuInfo, Launch, RawStream};
use super::library::{Handle, Library, call};
use super::requirements::check_compute_capability;
use crate::device::address::DevicePtr;
use crate::device::error::DeviceResult;

// Values of `CUdevice_attribute` and `CUstream_flags`.
const IS_INTEGRATED: c_int = 18;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
const NON_BLOCKING_STREAM: u32 = 1;

const DEFAULT_STREAM: RawStream = RawStream(0);

/// A reference to a device's primary context.
struct Context {
    library: &'static Library,
    device: c_int,
    handle: Handle,
}

impl Context {
    fn retain(library: &'static Library, device: c_int) -> DeviceResult<Self> {
        let mut handle = 0;
        // SAFETY: writes only to the local.
        unsafe { call!(library, cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        Ok(Self { library, device, handle })
    }

    /// Each thread has a current context, which may be the calling program's own. So ours is pushed and popped.
    fn push(&self) -> DeviceResult<Pushed> {
        // SAFETY: the context is retained.
        unsafe { call!(self.library, cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(Pushed(self.library, PhantomData))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this releases what `retain` retained.
        unsafe { (self.library.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

/// Pops the context when dropped. The pointer type keeps it on the thread that pushed.
struct Pushed(&'static Library, PhantomData<*const ()>);

impl Drop for Pushed {
    fn drop(&mut self) {
        // SAFETY: writes only to the temporary.
        unsafe { (self.0.cuCtxPopCurrent_v2)(&mut 0) };
    }
}

/// Makes a driver call in the context of `$cuda`.
macro_rules! call_in {
    ($cuda:expr, $($call:tt)*) => {
        $cuda.context.push().and_then(|_pushed| call!($cuda.context.library, $($call)*))
    };
}

pub struct Cuda {
    context: Context,
    compute_capability: (c_int, c_int),
    module: Handle,
    functions: RwLock<HashMap<&'static CStr, Handle>>,
    /// Under `GPU_SORT_NO_POOLING`, the size of each allocation by its address.
    unpooled: Option<Mutex<HashMap<u64, usize>>>,
}

impl Cuda {
    /// Fails if the driver is missing or too old. It starts no GPU.
    pub fn check_installed() -> DeviceResult<()> {
        Library::get().map(drop)
    }

    pub fn count() -> DeviceResult<u16> {
        let library = Library::get()?;
        let mut count = 0;
        // SAFETY: the second call writes only to the local.
        unsafe {
            call!(library, cuInit(0))?;
            call!(library, cuDeviceGetCount(&mut count))?;
        }
        Ok(count as u16)
    }

    /// `ordinal` is below [`Self::count`].
    pub fn open(ordinal: u16) -> DeviceResult<Self> {
        let library = Library::get()?;
        let mut device = 0;
        // SAFETY: writes only to the local.
        unsafe { call!(library, cuDeviceGet(&mut device, ordinal.into())) }?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: writes only to the local.
            unsafe { call!(library, cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
        };
        let compute_capability = (attribute(COMPUTE_CAPABILITY_MAJOR)?, attribute(COMPUTE_CAPABILITY_MINOR)?);
        check_compute_capability(compute_capability)?;

        let context = Context::retain(library, device)?;
        let module = image::load(attribute(IS_INTEGRATED)? != 0, |image| {
            let _pushed = context.push()?;
            let mut module = 0;
            // SAFETY: the image is whole and static, and the call writes only to the local.
            unsafe { call!(library, cuModuleLoadData(&mut module, image.as_ptr())) }.map(|()| module)
        })?;
        let unpooled = env::var_os("GPU_SORT_NO_POOLING").map(|_| Mutex::default());
        Ok(Self { context, compute_capability, module, functions: RwLock::default(), unpooled })
    }

    fn function(&self, kernel: &'static CStr) -> DeviceResult<Handle> {
        if let Some(&function) = self.functions.read().get(kernel) {
            return Ok(function);
        }
        let mut function = 0;
        // SAFETY: the module is loaded, and the call writes only to the local.
        unsafe { call_in!(self, cuModuleGetFunction(&mut function, self.module, kernel.as_ptr())) }?;
        self.functions.write().insert(kernel, function);
        Ok(function)
    }
}

impl Driver for Cuda {
    fn make_current(&self) -> DeviceResult<Box<dyn Any>> {
        Ok(Box::new(self.context.push()?))
    }

    fn describe(&self) -> DeviceResult<GpuInfo> {
        let Context { library, device, .. } = self.context;
        let mut info = GpuInfo {
            compute_capability: self.compute_capability,
            cuda_version: library.cuda_version(),
            ..GpuInfo::default()
        };
        let mut name = [0; 256];
        // SAFETY: the calls write only to the two fields, and to no more of the name than its length.
        unsafe {
            call_in!(self, cuMemGetInfo_v2(&mut info.free_bytes, &mut info.total_bytes))?;
            call!(library, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device))?;
        }
        info.name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        Ok(info)
    }

    fn checks_bounds(&self) -> bool {
        self.unpooled.is_some()
    }

    fn allocate(&self, bytes: usize) -> DeviceResult<DevicePtr> {
        let mut address = 0;
        // SAFETY: writes only to the local.
        unsafe { call_in!(self, cuMemAlloc_v2(&mut address, bytes)) }?;
        if let Some(sizes) = &self.unpooled {
            sizes.lock().insert(address, bytes);
        }
        Ok(DevicePtr::new(address))
    }

    unsafe fn free(&self, memory: DevicePtr) {
        // compute-sanitizer may reuse freed memory for its reports, and take what is left in it for some.
        if let Some(bytes) = self.unpooled.as_ref().and_then(|sizes| sizes.lock().remove(&memory.address())) {
            let _ = self.fill(DEFAULT_STREAM, memory, bytes, 0).and_then(|()| self.synchronize(DEFAULT_STREAM));
        }
        // SAFETY: by the caller's contract. It fails only in a dead context, which holds nothing.
        let _ = unsafe { call_in!(self, cuMemFree_v2(memory.address())) };
    }

    unsafe fn pin(&self, memory: *mut u8, bytes: usize) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { call_in!(self, cuMemHostRegister_v2(memory, bytes, 0)) }
    }

    unsafe fn unpin(&self, memory: *mut u8) {
        // SAFETY: by the caller's contract. It fails only in a dead context, which copies nothing.
        let _ = unsafe { call_in!(self, cuMemHostUnregister(memory)) };
    }

    fn create_stream(&self) -> DeviceResult<RawStream> {
        let mut stream = 0;
        // SAFETY: writes only to the local.
        unsafe { call_in!(self, cuStreamCreate(&mut stream, NON_BLOCKING_STREAM)) }?;
        Ok(RawStream(stream))
    }

    fn synchronize(&self, stream: RawStream) -> DeviceResult<()> {
        // SAFETY: a `RawStream` is a live stream of this context.
        unsafe { call_in!(self, cuStreamSynchronize(stream.0)) }
    }

    unsafe fn upload(&self, stream: RawStream, from: *const [u8], to: DevicePtr) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { call_in!(self, cuMemcpyHtoDAsync_v2(to.address(), from.cast(), from.len(), stream.0)) }
    }

    unsafe fn download(&self, stream: RawStream, from: DevicePtr, to: *mut [u8]) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { call_in!(self, cuMemcpyDtoHAsync_v2(to.cast(), from.address(), to.len(), stream.0)) }
    }

    fn copy(&self, stream: RawStream, from: DevicePtr, to: DevicePtr, bytes: usize) -> DeviceResult<()> {
        // SAFETY: touches only device memory, whose bounds the driver checks.
        unsafe { call_in!(self, cuMemcpyDtoDAsync_v2(to.address(), from.address(), bytes, stream.0)) }
    }

    fn fill(&self, stream: RawStream, memory: DevicePtr, bytes: usize, value: u8) -> DeviceResult<()> {
        // SAFETY: touches only device memory, whose bounds the driver checks.
        unsafe { call_in!(self, cuMemsetD8Async(memory.address(), value, bytes, stream.0)) }
    }

    unsafe fn launch(&self, stream: RawStream, launch: Launch) -> DeviceResult<()> {
        let function = self.function(launch.kernel)?;
        let Launch { blocks, threads, mut args, .. } = launch;
        let parameters = &raw mut args;
        let extra = ptr::null_mut();
        // SAFETY: every kernel has one parameter, and the caller vouches for its type.
        unsafe { call_in!(self, cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream.0, parameters, extra)) }
    }
}
