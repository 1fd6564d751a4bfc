use std::fmt;

use datafusion::arrow::error::ArrowError;

use crate::device::DeviceError;

pub type SortResult<T> = Result<T, SortError>;

/// Why a sort on the device did not finish. None of these says that the CPU would fail too.
#[derive(Debug)]
pub enum SortError {
    Device(DeviceError),
    /// The input is beyond what the device sort handles. Holds the limit.
    Limit(String),
    /// The input is beyond what one pass through the device handles. Holds the limit.
    TooMuchAtOnce(String),
    Arrow(ArrowError),
}

impl SortError {
    /// Whether fewer rows at a time may succeed.
    pub fn is_of_size(&self) -> bool {
        matches!(self, Self::Device(DeviceError::OutOfMemory(_)) | Self::TooMuchAtOnce(_))
    }
}

impl From<DeviceError> for SortError {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}

impl From<ArrowError> for SortError {
    fn from(error: ArrowError) -> Self {
        Self::Arrow(error)
    }
}

impl fmt::Display for SortError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(error) => error.fmt(f),
            Self::Limit(limit) => write!(f, "the device sort handles at most {limit}"),
            Self::TooMuchAtOnce(limit) => write!(f, "the device sort handles at most {limit} at once"),
            Self::Arrow(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for SortError {}
