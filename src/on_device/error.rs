//! The error of the device-level functions.

use std::fmt;

use crate::device::DeviceError;

/// Why a call failed.
///
/// ```
/// use datafusion_gpu_sort::on_device::Error;
///
/// fn is_worth_retrying(error: &Error) -> bool {
///     matches!(error, Error::Device(_))
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// An argument is wrong, and the device is unharmed. Holds what is wrong.
    InvalidArgument(String),
    /// The device is unsupported, full or failing. The buffers that the call writes may hold anything.
    Device(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::InvalidArgument(message) | Self::Device(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Error {}

impl From<DeviceError> for Error {
    fn from(error: DeviceError) -> Self {
        Self::Device(error.to_string())
    }
}
