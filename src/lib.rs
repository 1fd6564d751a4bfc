#![doc = include_str!("../README.md")]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

#[cfg_attr(not(any(feature = "cudarc", feature = "cust")), allow(unused, reason = "`on_device` uses the rest"))]
mod algorithm;
pub mod as_of;
#[cfg(feature = "ballista")]
pub mod ballista;
pub mod compute;
mod corrections;
#[cfg_attr(not(any(feature = "cudarc", feature = "cust")), allow(unused, reason = "`on_device` uses the rest"))]
mod device;
mod exec;
mod functions;
mod gpu_info;
#[cfg(any(feature = "cudarc", feature = "cust"))]
pub mod on_device;
mod options;
mod planner;
mod table;

/// The version of DataFusion that this crate is built for.
pub use datafusion;

pub use crate::device::{DeviceChoice, GpuInfo, set_device_memory_cap, set_pinned_memory_cap};
pub use crate::exec::{GpuAggregateExec, GpuParquetSinkExec, GpuSortExec, GpuTable, GpuWindowExec, ResidentColumn};
pub use crate::gpu_info::warm_up;
pub use crate::options::GpuSortOptions;
#[cfg(feature = "proto")]
pub use crate::planner::GpuSortCodec;
pub use crate::planner::{GpuSortRule, GpuSortSessionExt};
