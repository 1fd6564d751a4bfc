//! The errors of the table layer.

use std::error::Error;
use std::fmt;

use arrow::error::ArrowError;

use crate::device::DeviceError;

pub type TableResult<T> = Result<T, TableError>;

/// Why work on a table did not finish.
#[derive(Debug)]
pub enum TableError {
    Device(DeviceError),
    /// The input is beyond what the device handles. Holds the limit.
    Limit(String),
    /// The input is beyond what one table holds. Holds the limit.
    TooMuchAtOnce(String),
    /// These rows need what only the CPU does, such as the right error for an overflow. Holds the reason.
    LeftToCpu(String),
    Arrow(ArrowError),
    /// A function that the caller supplied has failed. Only this error would happen on the CPU too.
    Caller(Box<dyn Error + Send + Sync>),
}

impl TableError {
    /// Whether fewer rows at a time may succeed.
    pub fn is_capacity_error(&self) -> bool {
        matches!(self, Self::Device(DeviceError::OutOfMemory(_)) | Self::TooMuchAtOnce(_))
    }
}

/// The error for a request that the table cannot serve.
pub fn invalid(message: impl Into<String>) -> TableError {
    ArrowError::InvalidArgumentError(message.into()).into()
}

impl From<DeviceError> for TableError {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}

impl From<ArrowError> for TableError {
    fn from(error: ArrowError) -> Self {
        Self::Arrow(error)
    }
}

impl fmt::Display for TableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(error) => error.fmt(f),
            Self::Limit(limit) => write!(f, "the device sort handles at most {limit}"),
            Self::TooMuchAtOnce(limit) => write!(f, "the device sort handles at most {limit} at once"),
            Self::LeftToCpu(reason) => f.write_str(reason),
            Self::Arrow(error) => error.fmt(f),
            Self::Caller(error) => error.fmt(f),
        }
    }
}

impl Error for TableError {}
