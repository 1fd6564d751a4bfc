//! Tables that are kept on the GPU.
//!
//! A [`GpuTable`] is scanned like any other. But an operator over one does not read that scan. Its [`ResidentInput`]
//! borrows the columns that are on the device, and those that go up now stay there.

mod catalog;
mod input;
mod provider;
mod schema;
#[cfg(all(test, feature = "emulator"))]
mod tests;

pub use self::catalog::with_gpu_schema;
pub use self::input::{ResidentInput, is_resident};
pub use self::provider::{GpuTable, ResidentColumn};
