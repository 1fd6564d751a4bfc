//! The narrow interface to a device, and its implementations: CUDA, CUDA through cust, and the emulator.

#[cfg(not(feature = "cust"))]
mod cuda;
#[cfg(feature = "cust")]
mod cust;
#[cfg(feature = "emulator")]
mod emulator;
mod image;
mod interface;
#[cfg(not(feature = "cust"))]
mod library;
mod requirements;

#[cfg(not(feature = "cust"))]
pub use self::cuda::Cuda;
#[cfg(feature = "cust")]
pub use self::cust::Cuda;
#[cfg(feature = "emulator")]
pub use self::emulator::Emulator;
pub use self::interface::{Driver, GpuInfo, Launch, RawStream};
