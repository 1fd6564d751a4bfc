//! What one execution of a node has: its options, memory account, metrics and GPU, and the ways in which it can end.

mod error;
mod gpu;
mod metrics;
mod outputs;
mod state;

pub use self::error::{ExecError, ExecResult, caller_error};
pub use self::gpu::GpuExecution;
pub use self::metrics::{NodeMetrics, PartitionMetrics};
pub use self::state::{Execution, NodeState};
