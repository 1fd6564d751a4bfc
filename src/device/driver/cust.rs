//! CUDA through cust, for programs that are built with the CUDA toolkit and linked to the driver.

use std::ffi::CStr;

use cust::context::CurrentContext;
use cust::error::CudaError;
pub use cust::sys;

use super::cuda::{card_is_full, fault};
use crate::device::{DeviceError, DeviceResult};

/// The dynamic linker has loaded the driver, or the program would not have started.
pub fn load_driver() -> DeviceResult<()> {
    Ok(())
}

fn failure(call: &'static str) -> impl FnOnce(CudaError) -> DeviceError {
    move |error| match error {
        CudaError::OutOfMemory => card_is_full(),
        status => fault(call, status),
    }
}

pub struct Context(cust::context::Context);

impl Context {
    pub fn primary(ordinal: u16) -> DeviceResult<Self> {
        let context = cust::device::Device::get_device(ordinal.into()).and_then(cust::context::Context::new);
        context.map(Self).map_err(failure("cuDevicePrimaryCtxRetain"))
    }

    pub fn bind(&self) -> DeviceResult<()> {
        CurrentContext::set_current(&self.0).map_err(failure("cuCtxSetCurrent"))
    }
}

pub struct Module(cust::module::Module);

impl Module {
    pub fn load(fatbin: &'static [u8]) -> DeviceResult<Self> {
        let module = cust::module::Module::from_fatbin(fatbin, &[]);
        module.map(Self).map_err(failure("cuModuleLoadDataEx"))
    }

    pub fn function(&self, name: &CStr) -> DeviceResult<sys::CUfunction> {
        let function = self.0.get_function(name.to_string_lossy());
        Ok(function.map_err(failure("cuModuleGetFunction"))?.to_raw())
    }
}
