//! `GpuWindowExec`. The planner turns stock nodes into a [`WindowPlan`], which is the operator.

mod corrected;
mod cost;
mod node;
mod operator;
mod plan;

pub use self::corrected::{CorrectedWindowExec, uncorrected, window_functions};
pub use self::node::GpuWindowExec;
pub use self::plan::WindowPlan;
