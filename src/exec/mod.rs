//! The plan nodes, a folder each, and what they share.
//!
//! Every operator runs in the same steps:
//!
//! 1. An [`Execution`](execution::Execution) holds one output partition's options, memory account and metrics.
//! 2. [`input`] reads all input partitions at once, and keeps the batches charged.
//! 3. [`cost`] says when the GPU has become the better choice, and [`gpu`] opens it.
//! 4. The operator does its own work.
//! 5. If the GPU is not chosen or gives up, [`fallback`] hands all remaining rows to the stock nodes.

mod batches;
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
mod sort;
mod stock;
mod tasks;

pub use self::cost::{CostModel, Verdict};
#[cfg(feature = "proto")]
pub use self::marker::Marker;
pub use self::sort::{GpuSortExec, SortWorkload, StockSort};
