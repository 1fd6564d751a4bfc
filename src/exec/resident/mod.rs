//! Tables that are kept on the GPU.
//!
//! A [`GpuTable`] is scanned like any other. An operator asks whether its input is a [`View`] of one. If so, it does not
//! read that input, but [`load`]s its table from the columns that are on the device, or that go up now and stay.

mod catalog;
mod choice;
mod load;
mod provider;
mod schema;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod view;

pub use self::catalog::with_gpu_schema;
pub use self::choice::ResidentInput;
pub use self::load::{TableRequest, load};
pub use self::provider::{GpuTable, ResidentColumn};
pub use self::view::View;
