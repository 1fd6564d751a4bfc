//! The driver interface on a real GPU.
//!
//! The binding (cudarc or cust) owns the context and the module. Queueing goes through the C entry
//! points that both re-export under the same names: their safe wrappers own memory and track
//! events in ways that the pools above replace.

use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::fmt::Debug;
use std::{env, ptr};

use parking_lot::RwLock;

use super::binding::sys::{self, CUdevice_attribute as Attribute, CUresult};
use super::binding::{self, Context, Module};
use super::{Driver, Launch, RawStream};
use crate::device::{DeviceError, DevicePtr, DeviceResult};

/// The image is built by CUDA 12, and the driver's own numbering is `1000 * major + 10 * minor`.
const MIN_DRIVER_VERSION: c_int = 12_000;
const MIN_COMPUTE_CAPABILITY: (c_int, c_int) = (7, 5);
const NON_BLOCKING_STREAM: u32 = 1;

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static IMAGE: &Aligned<[u8]> = &Aligned(*include_bytes!("../../../kernels/prebuilt/kernels.fatbin"));

/// Makes a driver call and turns its status into a result that names the call.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match sys::$function($($argument),*) {
            CUresult::CUDA_SUCCESS => Ok(()),
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(card_is_full()),
            status => Err(fault(stringify!($function), status)),
        }
    };
}

pub fn card_is_full() -> DeviceError {
    DeviceError::OutOfMemory("the GPU's free memory".into())
}

pub fn fault(call: &str, status: impl Debug) -> DeviceError {
    DeviceError::Fault(format!("{call} returned {status:?}"))
}

pub struct Cuda {
    context: Context,
    module: Module,
    /// `CUfunction` handles by kernel name.
    functions: RwLock<HashMap<&'static CStr, usize>>,
}

impl Cuda {
    pub fn open(ordinal: u16) -> DeviceResult<Self> {
        // A card that is full may have room later. Any other failure is for good.
        Self::try_open(ordinal).map_err(|error| match error {
            DeviceError::Fault(cause) => DeviceError::Unavailable(cause),
            other => other,
        })
    }

    fn try_open(ordinal: u16) -> DeviceResult<Self> {
        binding::load_driver()?;
        check_support(ordinal)?;
        let context = Context::primary(ordinal)?;
        context.bind()?;
        Ok(Self { module: Module::load(&IMAGE.0)?, context, functions: RwLock::default() })
    }

    fn function(&self, kernel: &'static CStr) -> DeviceResult<sys::CUfunction> {
        if let Some(&function) = self.functions.read().get(kernel) {
            return Ok(function as _);
        }
        let function = self.module.function(kernel)?;
        self.functions.write().insert(kernel, function as usize);
        Ok(function)
    }
}

/// Uses only calls that every driver has: cudarc panics on a symbol that an old one lacks.
fn check_support(ordinal: u16) -> DeviceResult<()> {
    let unavailable = |cause: String| Err(DeviceError::Unavailable(cause));
    let (mut version, mut count, mut device, mut major, mut minor) = (0, 0, 0, 0, 0);
    // SAFETY: the driver is loaded, and each call only writes to the local that it is given.
    unsafe {
        call!(cuDriverGetVersion(&mut version))?;
        if version < MIN_DRIVER_VERSION {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return unavailable(format!("the driver supports CUDA {major}.{minor}, and 12.0 is needed"));
        }
        call!(cuInit(0))?;
        call!(cuDeviceGetCount(&mut count))?;
        if c_int::from(ordinal) >= count {
            return unavailable(format!("there is no device {ordinal} among the {count} visible"));
        }
        call!(cuDeviceGet(&mut device, ordinal.into()))?;
        call!(cuDeviceGetAttribute(&mut major, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))?;
        call!(cuDeviceGetAttribute(&mut minor, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))?;
    }
    if (major, minor) < MIN_COMPUTE_CAPABILITY {
        return unavailable(format!("the card has compute capability {major}.{minor}, and 7.5 is needed"));
    }
    Ok(())
}

// Every method binds the context first, because it is current per thread and callers are any thread.
impl Driver for Cuda {
    fn free_memory(&self) -> DeviceResult<usize> {
        self.context.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: writes only to the two locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free)
    }

    fn checks_bounds(&self) -> bool {
        env::var_os("GPU_SORT_NO_POOLING").is_some()
    }

    fn allocate(&self, bytes: usize) -> DeviceResult<DevicePtr> {
        self.context.bind()?;
        let mut address = 0;
        // SAFETY: writes only to the local.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?;
        Ok(DevicePtr(address))
    }

    unsafe fn free(&self, memory: DevicePtr) {
        // SAFETY: by the caller's contract. It fails only in a dead context, which holds nothing.
        let _ = self.context.bind().map(|()| unsafe { sys::cuMemFree_v2(memory.0) });
    }

    unsafe fn pin(&self, memory: *mut u8, bytes: usize) -> DeviceResult<()> {
        self.context.bind()?;
        // SAFETY: by the caller's contract.
        unsafe { call!(cuMemHostRegister_v2(memory.cast(), bytes, 0)) }
    }

    unsafe fn unpin(&self, memory: *mut u8) {
        // SAFETY: by the caller's contract. It fails only in a dead context, which copies nothing.
        let _ = self.context.bind().map(|()| unsafe { sys::cuMemHostUnregister(memory.cast()) });
    }

    fn create_stream(&self) -> DeviceResult<RawStream> {
        self.context.bind()?;
        let mut stream = ptr::null_mut();
        // SAFETY: writes only to the local.
        unsafe { call!(cuStreamCreate(&mut stream, NON_BLOCKING_STREAM)) }?;
        Ok(RawStream(stream as usize))
    }

    fn synchronize(&self, stream: RawStream) -> DeviceResult<()> {
        self.context.bind()?;
        // SAFETY: a `RawStream` is a live stream of this context.
        unsafe { call!(cuStreamSynchronize(stream.0 as _)) }
    }

    unsafe fn upload(&self, stream: RawStream, from: *const [u8], to: DevicePtr) -> DeviceResult<()> {
        self.context.bind()?;
        // SAFETY: by the caller's contract.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to.0, from.cast(), from.len(), stream.0 as _)) }
    }

    unsafe fn download(&self, stream: RawStream, from: DevicePtr, to: *mut [u8]) -> DeviceResult<()> {
        self.context.bind()?;
        // SAFETY: by the caller's contract.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), from.0, to.len(), stream.0 as _)) }
    }

    fn copy(&self, stream: RawStream, from: DevicePtr, to: DevicePtr, bytes: usize) -> DeviceResult<()> {
        self.context.bind()?;
        // SAFETY: touches only device memory, whose bounds the driver checks.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to.0, from.0, bytes, stream.0 as _)) }
    }

    fn fill(&self, stream: RawStream, memory: DevicePtr, bytes: usize, value: u8) -> DeviceResult<()> {
        self.context.bind()?;
        // SAFETY: touches only device memory, whose bounds the driver checks.
        unsafe { call!(cuMemsetD8Async(memory.0, value, bytes, stream.0 as _)) }
    }

    unsafe fn launch(&self, stream: RawStream, launch: Launch) -> DeviceResult<()> {
        self.context.bind()?;
        let function = self.function(launch.kernel)?;
        let (blocks, threads, stream) = (launch.blocks, launch.threads, stream.0 as _);
        let mut parameters = [launch.args.cast_mut()];
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: every kernel has one parameter, and the caller vouches for its type.
        unsafe { call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, extra)) }
    }
}
