//! Addresses in device memory.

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
