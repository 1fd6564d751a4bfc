//! CUDA through cudarc, which finds the driver at run time: one build serves hosts with and without a GPU.

use std::ffi::CStr;
use std::sync::Arc;

pub use cudarc::driver::sys;
use cudarc::driver::{CudaContext, DriverError, result};

use super::cuda::{card_is_full, fault};
use crate::device::{DeviceError, DeviceResult};

const DRIVER_LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// cudarc panics if the library is missing, and its own probe does not exist when another crate
/// in the program selects static or dynamic linking.
pub fn load_driver() -> DeviceResult<()> {
    // SAFETY: the driver's initialisers are those that any CUDA program runs.
    let library = unsafe { libloading::Library::new(DRIVER_LIBRARY) }
        .map_err(|_| DeviceError::Unavailable(format!("the NVIDIA driver ({DRIVER_LIBRARY}) is not installed")))?;
    // cudarc is about to open it too, and keeps it for good.
    std::mem::forget(library);
    Ok(())
}

fn failure(call: &'static str) -> impl FnOnce(DriverError) -> DeviceError {
    move |error| match error.0 {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => card_is_full(),
        status => fault(call, status),
    }
}

pub struct Context(Arc<CudaContext>);

impl Context {
    pub fn primary(ordinal: u16) -> DeviceResult<Self> {
        let context = CudaContext::new(ordinal.into());
        context.map(Self).map_err(failure("cuDevicePrimaryCtxRetain"))
    }

    pub fn bind(&self) -> DeviceResult<()> {
        self.0.bind_to_thread().map_err(failure("cuCtxSetCurrent"))
    }
}

/// A `CUmodule` that is never unloaded.
pub struct Module(usize);

impl Module {
    pub fn load(fatbin: &'static [u8]) -> DeviceResult<Self> {
        // SAFETY: the image is whole, and lives as long as the module.
        let module = unsafe { result::module::load_data(fatbin.as_ptr().cast()) };
        Ok(Self(module.map_err(failure("cuModuleLoadData"))? as usize))
    }

    pub fn function(&self, name: &CStr) -> DeviceResult<sys::CUfunction> {
        // SAFETY: the module is loaded.
        unsafe { result::module::get_function(self.0 as _, name.into()) }.map_err(failure("cuModuleGetFunction"))
    }
}
