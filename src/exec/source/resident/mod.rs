//! Tables that are kept on the GPU.
//!
//! A [`GpuTable`] is scanned like any other. But an operator over one does not read that scan. Its [`ResidentInput`]
//! borrows the columns that are on the device, and those that go up now stay there.
//!
//! A scan holds a snapshot of the table's batches, which the next scan reuses if every array is still the same one. The
//! snapshot owns the resident columns. They lie in the GPU's cache (`device/cache.rs`), from which a failed allocation evicts.

mod catalog;
mod input;
mod provider;
mod schema;
#[cfg(all(test, feature = "emulator"))]
mod tests;

pub use self::catalog::with_gpu_schema;
pub use self::input::{ResidentInput, is_resident};
pub use self::provider::{GpuTable, ResidentColumn};
