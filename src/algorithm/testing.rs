//! The device of the unit tests: the emulator, or the GPU that `GPU_SORT_TEST_DEVICE` names.

use crate::device::{DeviceChoice, Gpu, MemoryLimits, Stream, Tenant};

/// `None` on the emulator.
pub fn gpu_ordinal() -> Option<u16> {
    let name = std::env::var("GPU_SORT_TEST_DEVICE").ok().filter(|name| name != "emulator")?;
    Some(if name == "auto" { 0 } else { name.parse().unwrap() })
}

pub fn gpu() -> &'static Gpu {
    Gpu::open(gpu_ordinal().map_or(DeviceChoice::Emulator, DeviceChoice::Ordinal)).unwrap()
}

pub fn stream() -> Stream {
    Stream::new(&Tenant::new(gpu(), MemoryLimits::default()).workspace()).unwrap()
}
