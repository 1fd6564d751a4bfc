//! The GPU as the rest of the crate sees it: streams, kernel launches and pooled memory.
//!
//! A [`Gpu`] lives as long as the process. Each sort is a [`Tenant`] of it, and allocates through a
//! [`Workspace`], which guarantees that no memory is reused while the device may still touch it.

mod budget;
mod driver;
mod error;
#[cfg(all(test, feature = "emulator"))]
pub mod faults;
mod gpu;
mod host_memory;
mod pool;
mod quota;
mod staging;
mod stream;
mod tenant;
mod uncached;
mod workspace;

pub use budget::LEASES_PER_SORT;
pub use error::{DeviceError, DeviceResult};
pub use gpu::{DeviceChoice, Gpu, set_device_memory_cap, set_pinned_memory_cap};
pub use host_memory::HostBuffer;
pub use staging::{Stager, Writer};
pub use stream::{Kernel, Stream};
pub use tenant::{MemoryLimits, Tenant};
pub use workspace::{DeviceBuffer, Workspace};

/// Kernels may assume this alignment of every buffer, and that its size is a multiple of it.
pub const ALIGNMENT: usize = 16;

/// An address in device memory, as a kernel argument holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct DevicePtr(u64);

impl DevicePtr {
    pub const NULL: Self = Self(0);

    pub fn new(address: u64) -> Self {
        Self(address)
    }

    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }

    pub fn address(self) -> u64 {
        self.0
    }
}

impl From<&Option<DeviceBuffer>> for DevicePtr {
    fn from(buffer: &Option<DeviceBuffer>) -> Self {
        buffer.as_ref().map_or(Self::NULL, DeviceBuffer::ptr)
    }
}
