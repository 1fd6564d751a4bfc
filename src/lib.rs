//! Runs Apache DataFusion's sorts, windows, ordered aggregates and as-of joins on an NVIDIA GPU, with the Parquet reads
//! below them and the writes above them.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use datafusion_gpu_sort::GpuSortSessionExt;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let state = SessionStateBuilder::new().with_default_features().with_gpu_sort().build();
//! let session = SessionContext::new_with_state(state);
//! session.sql("SELECT * FROM range(10) ORDER BY value % 3").await?.show().await
//! # }
//! ```
//!
//! It needs a driver and no CUDA toolkit. Without a GPU, or where the CPU is faster, DataFusion's own operators run.
//! The package's `README.md` and `docs` folder are the manual.
//!
//! | To | Use |
//! |---|---|
//! | Speed up a session | [`GpuSortSessionExt`], and [`GpuSortOptions`] to tune it |
//! | Keep a table on the GPU | [`GpuTable`] |
//! | Start or cap the GPU | [`warm_up`], [`GpuInfo`], [`set_device_memory_cap`], [`set_pinned_memory_cap`] |
//! | Sort Arrow arrays | [`compute`] |
//! | Join by the closest time | [`as_of`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `proto` | `GpuSortCodec`, for plans that travel through `datafusion-proto` |
//! | `ballista` | The module `ballista`, and the programs of a cluster |
//! | `cudarc` | The module `on_device`, for cudarc's buffers |
//! | `cust` | The same for cust's. All work then reaches the GPU through cust, which needs a CUDA toolkit to build. |
//! | `cli` | The shell, `datafusion-gpu-cli` |
//! | `emulator` | A device that runs the kernels on the CPU, for tests |

#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_docs, clippy::missing_errors_doc, clippy::undocumented_unsafe_blocks)]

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

/// The manual's Rust examples run as doc tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/without-sql.md")]
struct Manual;
