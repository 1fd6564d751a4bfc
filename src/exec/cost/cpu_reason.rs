//! Why rows were left to the CPU, in words for the user.

use std::fmt;

use crate::device::{DeviceChoice, Gpu};

#[derive(Clone, Debug)]
pub enum CpuReason {
    Stated(String),
    /// A warm GPU would have been faster for these rows.
    ColdGpu {
        rows: usize,
        device: DeviceChoice,
    },
}

impl<T: Into<String>> From<T> for CpuReason {
    fn from(reason: T) -> Self {
        Self::Stated(reason.into())
    }
}

impl fmt::Display for CpuReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stated(reason) => f.write_str(reason),
            // Loading the driver takes longer than a small sort, so only someone who asks waits for it.
            Self::ColdGpu { rows, device } => match Gpu::check_driver(*device) {
                Err(missing) => missing.fmt(f),
                Ok(()) => write!(
                    f,
                    "{rows} rows do not pay for starting the GPU, which a larger sort does, \
                     or any sort under gpu_sort.min_rows = 0"
                ),
            },
        }
    }
}
