//! Chooses between the GPU and the CPU, from the rows and bytes that have arrived.
//!
//! The figures are from an H100 beside 16 Xeon cores (`docs/benchmarks.md`). They lean towards the
//! CPU: a wrong choice of it costs a gain, but a wrong choice of the GPU makes a query slower.
//! All times are in nanoseconds.

mod cold_start;
mod cpu_reason;
mod model;

pub use self::cpu_reason::CpuReason;
pub use self::model::{CostModel, ScanSize, Verdict, Workload, busy_threads};
