//! The plan nodes, a folder each, and what they share.
//!
//! Every operator runs in the same steps:
//!
//! 1. An [`Execution`](execution::Execution) holds one output partition's options, memory account and metrics.
//! 2. [`input`] reads all input partitions at once, and keeps the batches charged.
//! 3. [`cost`] says when the GPU has become the better choice, and [`gpu`] opens it.
//! 4. The operator does its own work, between a [`transfer`] up and one down.
//!    Over a table that is kept on the GPU, [`resident`] takes the place of steps 2 and 3, and of the transfer up.
//! 5. If the GPU is not chosen or gives up, [`fallback`] hands all remaining rows to the stock nodes.

mod batches;
mod context;
mod cost;
mod cpu_reason;
mod error;
mod execution;
mod fallback;
mod gpu;
mod input;
#[cfg(feature = "proto")]
mod marker;
mod memory;
mod metrics;
mod outputs;
mod parquet;
mod publish;
mod resident;
mod snapshot;
mod sort;
mod spill;
mod stock;
mod stock_sink;
mod tasks;
mod transfer;
mod window;

#[cfg(feature = "ballista")]
pub use self::batches::{batches_of, row_count};
#[cfg(feature = "ballista")]
pub use self::context::copy_of;
pub use self::cost::{CostModel, Verdict};
pub use self::cpu_reason::CpuReason;
pub use self::fallback::Replanner;
#[cfg(feature = "proto")]
pub use self::marker::Marker;
pub use self::metrics::Nested;
#[cfg(feature = "ballista")]
pub use self::parquet::Rows;
pub use self::parquet::{Format, GpuParquetSinkExec, can_name_folders, is_encrypted, is_float};
pub use self::publish::JobId;
#[cfg(feature = "ballista")]
pub use self::publish::{StagedFiles, Staging, Target};
pub use self::resident::{GpuTable, ResidentColumn, View, with_gpu_schema};
pub use self::snapshot::{Snapshot, SnapshotSource, read_partitions};
pub use self::sort::{GpuSortExec, SortWorkload, StockSort};
pub use self::stock_sink::StagedSinkExec;
#[cfg(feature = "proto")]
pub use self::window::restore_modifiers;
pub use self::window::{Chain, CorrectedWindowExec, GpuWindowExec, Refusal, window_functions};
