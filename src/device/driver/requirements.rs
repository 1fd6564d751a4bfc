//! What the kernels need of a driver and a card, and what the driver's statuses mean.

use std::ffi::c_int;

use crate::device::error::{DeviceError, DeviceResult};

/// The kernels are built by CUDA 12.
const MIN_CUDA_VERSION: (c_int, c_int) = (12, 0);
const MIN_COMPUTE_CAPABILITY: (c_int, c_int) = (7, 5);

/// A `CUresult`. It is no enum, because a newer driver may return codes that this crate does not know.
pub type Status = c_int;
const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 2;
/// Another process has the device in exclusive mode, or a service that it depends on is not ready.
const BUSY: [Status; 7] = [46, 216, 802, 805, 807, 808, 809];

/// `cause` names the call and its status.
pub fn check_status(status: Status, cause: impl FnOnce() -> String) -> DeviceResult<()> {
    match status {
        SUCCESS => Ok(()),
        OUT_OF_MEMORY => Err(DeviceError::OutOfMemory("the GPU's free memory".into())),
        _ if BUSY.contains(&status) => Err(DeviceError::Busy(cause())),
        _ => Err(DeviceError::Fault(cause())),
    }
}

/// The version is 0.0 if the library does not tell it, and only the toolkit's stub does not.
pub fn check_cuda_version((major, minor): (c_int, c_int)) -> DeviceResult<()> {
    if major == 0 {
        return Err(DeviceError::Unavailable("the CUDA toolkit's stub is loaded in place of the NVIDIA driver".into()));
    }
    if (major, minor) < MIN_CUDA_VERSION {
        return Err(DeviceError::Unavailable(format!("the driver supports CUDA {major}.{minor}, and 12.0 is needed")));
    }
    Ok(())
}

pub fn check_compute_capability((major, minor): (c_int, c_int)) -> DeviceResult<()> {
    if (major, minor) < MIN_COMPUTE_CAPABILITY {
        let cause = format!("the card has compute capability {major}.{minor}, and 7.5 is needed");
        return Err(DeviceError::Unavailable(cause));
    }
    Ok(())
}
