//! The narrow interface to a device, and its two implementations: CUDA and the emulator.

mod cuda;
#[cfg(feature = "emulator")]
mod emulator;
mod image;
mod interface;
mod library;

pub use cuda::Cuda;
#[cfg(feature = "emulator")]
pub use emulator::Emulator;
pub use interface::{Driver, Launch, RawStream};
pub use library::check_installed;
