//! The GPU's name and the speed of its link, against which a time is judged.

use datafusion::error::Result;
use datafusion_gpu_sort::{DeviceChoice, GpuInfo};

/// The rates are of copies from and to pinned memory, in bytes a second.
pub struct Link {
    pub device: String,
    pub upload: f64,
    pub download: f64,
}

impl Link {
    /// It also prints them.
    pub fn measure() -> Result<Self> {
        let device = GpuInfo::of(DeviceChoice::Auto)?.name;
        let (upload, download) = GpuInfo::measure_link(DeviceChoice::Auto)?;
        println!("{device}: {:.1} GB/s up, {:.1} GB/s down", upload / 1e9, download / 1e9);
        Ok(Self { device, upload, download })
    }
}
