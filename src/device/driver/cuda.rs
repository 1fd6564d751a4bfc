//! The driver interface on a real GPU. It uses the primary context, which other CUDA libraries share.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::{env, ptr};

use parking_lot::{Mutex, RwLock};

use super::image;
use super::interface::{Driver, Launch, RawStream};
use super::library::{Handle, Library, call};
use crate::device::address::DevicePtr;
use crate::device::error::{DeviceError, DeviceResult};

const MIN_COMPUTE_CAPABILITY: (c_int, c_int) = (7, 5);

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
    module: Handle,
    functions: RwLock<HashMap<&'static CStr, Handle>>,
    /// Under `GPU_SORT_NO_POOLING`, the size of each allocation by its address.
    unpooled: Option<Mutex<HashMap<u64, usize>>>,
}

impl Cuda {
    /// Fails with [`DeviceError::Busy`] if a later attempt may succeed, and [`DeviceError::Unavailable`] if not.
    pub fn open(ordinal: u16) -> DeviceResult<Self> {
        Self::try_open(Library::get()?, ordinal.into()).map_err(|error| match error {
            DeviceError::Fault(cause) => DeviceError::Unavailable(cause),
            DeviceError::OutOfMemory(_) => DeviceError::Busy("its memory is full".into()),
            other => other,
        })
    }

    pub fn count() -> DeviceResult<c_int> {
        let (library, mut count) = (Library::get()?, 0);
        // SAFETY: the second call writes only to the local.
        unsafe {
            call!(library, cuInit(0))?;
            call!(library, cuDeviceGetCount(&mut count))?;
        }
        Ok(count)
    }

    fn try_open(library: &'static Library, ordinal: c_int) -> DeviceResult<Self> {
        let (count, mut device) = (Self::count()?, 0);
        if ordinal >= count {
            return Err(DeviceError::Unavailable(format!("there is no device {ordinal} among the {count} visible")));
        }
        // SAFETY: writes only to the local.
        unsafe { call!(library, cuDeviceGet(&mut device, ordinal)) }?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: writes only to the local.
            unsafe { call!(library, cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
        };
        let (major, minor) = (attribute(COMPUTE_CAPABILITY_MAJOR)?, attribute(COMPUTE_CAPABILITY_MINOR)?);
        if (major, minor) < MIN_COMPUTE_CAPABILITY {
            let cause = format!("the card has compute capability {major}.{minor}, and 7.5 is needed");
            return Err(DeviceError::Unavailable(cause));
        }

        let context = Context::retain(library, device)?;
        let module = context.push().and_then(|_pushed| image::load(library, attribute(IS_INTEGRATED)? != 0))?;
        let unpooled = env::var_os("GPU_SORT_NO_POOLING").map(|_| Mutex::default());
        Ok(Self { context, module, functions: RwLock::default(), unpooled })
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

    fn free_memory(&self) -> DeviceResult<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: writes only to the two locals.
        unsafe { call_in!(self, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free)
    }

    fn checks_bounds(&self) -> bool {
        self.unpooled.is_some()
    }

    fn allocate(&self, bytes: usize) -> DeviceResult<DevicePtr> {
        let mut address = 0;
        // SAFETY: writes only to the local.
        unsafe { call_in!(self, cuMemAlloc_v2(&mut address, bytes)) }?;
        self.unpooled.iter().for_each(|sizes| _ = sizes.lock().insert(address, bytes));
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
        let (function, Launch { blocks, threads, args, .. }) = (self.function(launch.kernel)?, launch);
        let mut parameters = [args];
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: every kernel has one parameter, and the caller vouches for its type.
        unsafe { call_in!(self, cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream.0, parameters, extra)) }
    }
}
