#![doc = include_str!("../README.md")]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod algorithm;
#[cfg(feature = "ballista")]
pub mod ballista;
pub mod compute;
mod device;
pub mod on_device;
mod plan;
mod sort;

/// The version of DataFusion that this crate is built for.
pub use datafusion;

pub use crate::device::{DeviceChoice, set_device_memory_cap, set_pinned_memory_cap};
#[cfg(feature = "proto")]
pub use crate::plan::GpuSortCodec;
pub use crate::plan::{GpuSortExec, GpuSortOptions, GpuSortRule, GpuSortSessionExt, warm_up};
