//! The driver interface on cust, for programs that are linked to the CUDA driver. It uses the primary context.
//!
//! cust's own types own their memory and streams, which our pools do instead. So those calls go through `cust::sys`.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr;

use cust::context::{Context, CurrentContext};
use cust::device::{Device, DeviceAttribute};
use cust::error::CudaResult;
use cust::module::Module;
use cust::stream::{Stream, StreamFlags};
use cust::{CudaApiVersion, sys};
use parking_lot::RwLock;

use super::image;
use super::interface::{Driver, GpuInfo, Launch, RawStream};
use super::requirements::{Status, check_compute_capability, check_cuda_version, check_status};
use crate::device::address::DevicePtr;
use crate::device::error::{DeviceError, DeviceResult};

/// Turns cust's error into ours. Its `Display` is avoided, because that panics if the driver cannot describe it.
fn checked<T>(action: &str, result: CudaResult<T>) -> DeviceResult<T> {
    result.map_err(|error| {
        let cause = || format!("cust could not {action}: {error:?}");
        check_status(error as Status, cause).err().unwrap_or_else(|| DeviceError::Fault(cause()))
    })
}

/// Asks the driver, because cust has names only for the statuses of CUDA 11.
fn name_of(status: sys::CUresult) -> String {
    let mut name = ptr::null();
    // SAFETY: writes only to the local.
    unsafe { sys::cuGetErrorName(status, &mut name) };
    if name.is_null() {
        return format!("error {}", status as Status);
    }
    // SAFETY: the driver has pointed it at a static string.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()
}

/// Makes a call of `cust::sys`, and turns its status into a result that names the call.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        let status = sys::$function($($argument),*);
        check_status(status as Status, || format!("{} returned {}", stringify!($function), name_of(status)))
    }};
}

/// The same in the context of `$cuda`.
macro_rules! call_in {
    ($cuda:expr, $($call:tt)*) => {
        $cuda.make_current().and_then(|_current| call!($($call)*))
    };
}

/// Gives the thread back the context that it had, when dropped. That may be the calling program's own, or none.
struct Restore(sys::CUcontext);

impl Restore {
    fn current() -> DeviceResult<Self> {
        let mut context = ptr::null_mut();
        // SAFETY: writes only to the local.
        unsafe { call!(cuCtxGetCurrent(&mut context)) }.map(|()| Self(context))
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: the context was current on this thread, which the pointer keeps the guard on.
        unsafe { sys::cuCtxSetCurrent(self.0) };
    }
}

pub struct Cuda {
    device: Device,
    module: Module,
    /// The handles of the module's functions, as addresses.
    functions: RwLock<HashMap<&'static CStr, usize>>,
    context: Context,
}

impl Cuda {
    /// Fails if the driver is too old. It starts no GPU.
    pub fn check_installed() -> DeviceResult<()> {
        check_cuda_version(cuda_version())
    }

    pub fn count() -> DeviceResult<u16> {
        Self::check_installed()?;
        // `cust::init` would report most reasons, such as a driver that awaits a reboot, as unknown.
        // SAFETY: takes no pointer.
        unsafe { call!(cuInit(0)) }?;
        Ok(checked("list the devices", Device::num_devices())? as u16)
    }

    /// `ordinal` is below [`Self::count`].
    pub fn open(ordinal: u16) -> DeviceResult<Self> {
        let device = checked("find the device", Device::get_device(ordinal.into()))?;
        check_compute_capability(compute_capability(device)?)?;
        let is_integrated = attribute(device, DeviceAttribute::Integrated)? != 0;
        // A new `Context` becomes the thread's current one.
        let _restore = Restore::current()?;
        let context = checked("open the context", Context::new(device))?;
        let module = image::load(is_integrated, |image| checked("load the kernels", Module::from_fatbin(image, &[])))?;
        Ok(Self { device, module, functions: RwLock::default(), context })
    }

    /// The context must be current.
    fn function(&self, kernel: &'static CStr) -> DeviceResult<sys::CUfunction> {
        if let Some(&function) = self.functions.read().get(kernel) {
            return Ok(function as _);
        }
        let function = checked("find a kernel", self.module.get_function(kernel.to_string_lossy()))?.to_raw();
        self.functions.write().insert(kernel, function as usize);
        Ok(function)
    }
}

fn cuda_version() -> (i32, i32) {
    CudaApiVersion::get().map_or((0, 0), |version| (version.major(), version.minor()))
}

fn attribute(device: Device, attribute: DeviceAttribute) -> DeviceResult<i32> {
    checked("describe the device", device.get_attribute(attribute))
}

fn compute_capability(device: Device) -> DeviceResult<(i32, i32)> {
    let major = attribute(device, DeviceAttribute::ComputeCapabilityMajor)?;
    Ok((major, attribute(device, DeviceAttribute::ComputeCapabilityMinor)?))
}

impl Driver for Cuda {
    fn make_current(&self) -> DeviceResult<Box<dyn Any>> {
        let restore = Restore::current()?;
        checked("set the context", CurrentContext::set_current(&self.context))?;
        Ok(Box::new(restore))
    }

    fn describe(&self) -> DeviceResult<GpuInfo> {
        let _current = self.make_current()?;
        let (free_bytes, total_bytes) = checked("ask for the free memory", cust::memory::mem_get_info())?;
        Ok(GpuInfo {
            name: checked("name the device", self.device.name())?,
            compute_capability: compute_capability(self.device)?,
            cuda_version: cuda_version(),
            total_bytes,
            free_bytes,
        })
    }

    fn checks_bounds(&self) -> bool {
        false
    }

    fn allocate(&self, bytes: usize) -> DeviceResult<DevicePtr> {
        let _current = self.make_current()?;
        // SAFETY: the contents are undefined, as the interface says.
        let memory = checked("allocate", unsafe { cust::memory::cuda_malloc::<u8>(bytes) })?;
        Ok(DevicePtr::new(memory.as_raw()))
    }

    unsafe fn free(&self, memory: DevicePtr) {
        // SAFETY: by the caller's contract. It fails only in a dead context, which holds nothing.
        let _ = unsafe { call_in!(self, cuMemFree_v2(memory.address())) };
    }

    unsafe fn pin(&self, memory: *mut u8, bytes: usize) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { call_in!(self, cuMemHostRegister_v2(memory.cast(), bytes, 0)) }
    }

    unsafe fn unpin(&self, memory: *mut u8) {
        // SAFETY: by the caller's contract. It fails only in a dead context, which copies nothing.
        let _ = unsafe { call_in!(self, cuMemHostUnregister(memory.cast())) };
    }

    fn create_stream(&self) -> DeviceResult<RawStream> {
        let _current = self.make_current()?;
        let stream = checked("create a stream", Stream::new(StreamFlags::NON_BLOCKING, None))?;
        Ok(RawStream(Box::leak(Box::new(stream)).as_inner() as usize))
    }

    fn synchronize(&self, stream: RawStream) -> DeviceResult<()> {
        // SAFETY: a `RawStream` is a live stream of this context.
        unsafe { call_in!(self, cuStreamSynchronize(stream.0 as _)) }
    }

    unsafe fn upload(&self, stream: RawStream, from: *const [u8], to: DevicePtr) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { call_in!(self, cuMemcpyHtoDAsync_v2(to.address(), from.cast(), from.len(), stream.0 as _)) }
    }

    unsafe fn download(&self, stream: RawStream, from: DevicePtr, to: *mut [u8]) -> DeviceResult<()> {
        // SAFETY: by the caller's contract.
        unsafe { call_in!(self, cuMemcpyDtoHAsync_v2(to.cast(), from.address(), to.len(), stream.0 as _)) }
    }

    fn copy(&self, stream: RawStream, from: DevicePtr, to: DevicePtr, bytes: usize) -> DeviceResult<()> {
        // SAFETY: touches only device memory, whose bounds the driver checks.
        unsafe { call_in!(self, cuMemcpyDtoDAsync_v2(to.address(), from.address(), bytes, stream.0 as _)) }
    }

    fn fill(&self, stream: RawStream, memory: DevicePtr, bytes: usize, value: u8) -> DeviceResult<()> {
        // SAFETY: touches only device memory, whose bounds the driver checks.
        unsafe { call_in!(self, cuMemsetD8Async(memory.address(), value, bytes, stream.0 as _)) }
    }

    unsafe fn launch(&self, stream: RawStream, launch: Launch) -> DeviceResult<()> {
        let _current = self.make_current()?;
        let function = self.function(launch.kernel)?;
        let Launch { blocks, threads, mut args, .. } = launch;
        let parameters = (&raw mut args).cast();
        // SAFETY: every kernel has one parameter, and the caller vouches for its type.
        unsafe {
            call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream.0 as _, parameters, ptr::null_mut()))
        }
    }
}
