//! The GPU as the rest of the crate sees it: streams, kernel launches and pooled memory.
//!
//! A [`Gpu`] lives as long as the process. Each operator is a [`GpuClient`] of it, and allocates through
//! a [`Workspace`], which guarantees that no memory is reused while the device may still touch it.

mod address;
mod budget;
mod cache;
mod caps;
mod client;
mod driver;
mod error;
#[cfg(all(test, feature = "emulator"))]
pub mod faults;
pub mod fleet;
mod free_list;
mod gpu;
mod host_buffer;
mod pool;
mod regions;
mod staging;
mod stream;
mod uncached;
mod workspace;

pub use address::{ALIGNMENT, DevicePtr};
pub use budget::LEASES_PER_CLIENT;
pub use cache::Cached;
pub use caps::{set_device_memory_cap, set_pinned_memory_cap};
pub use client::{GpuClient, MemoryLimits};
pub use driver::GpuInfo;
pub use error::{DeviceError, DeviceResult};
pub use gpu::{DeviceChoice, Gpu};
pub use host_buffer::HostBuffer;
pub use staging::{Stager, StagingWriter};
pub use stream::{Kernel, Stream};
pub use workspace::{DeviceBuffer, Workspace};
