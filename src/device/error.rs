//! The errors of the device layer.

use std::fmt;

pub type DeviceResult<T> = Result<T, DeviceError>;

/// Why the device could not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceError {
    /// This process has no usable device, and never will.
    Unavailable(String),
    /// The device cannot be opened now, but may be later.
    Busy(String),
    /// Memory ran out. Holds the limit that was reached.
    OutOfMemory(String),
    /// A driver call or a kernel failed.
    Fault(String),
    /// Nobody waits for the result any more.
    Cancelled,
}

impl fmt::Display for DeviceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(cause) => write!(f, "no usable GPU: {cause}"),
            Self::Busy(cause) => write!(f, "the GPU is busy: {cause}"),
            Self::OutOfMemory(limit) => write!(f, "the sort does not fit in {limit}"),
            Self::Fault(cause) => write!(f, "the GPU failed: {cause}"),
            Self::Cancelled => write!(f, "the sort was cancelled"),
        }
    }
}

impl std::error::Error for DeviceError {}
