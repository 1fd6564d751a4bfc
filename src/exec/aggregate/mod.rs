//! `GpuAggregateExec`. The planner turns stock nodes into an [`AggregatePlan`], which is the operator.
//!
//! An input that is too large is sorted by its groups, and goes through the device [`in_parts`]. One [`large_group`] is sorted by itself.

mod cost;
mod in_parts;
mod kept;
mod large_group;
mod node;
mod operator;
mod plan;
mod streamed;

pub use self::cost::too_few_rows;
pub use self::kept::KeptAggregateExec;
pub use self::node::GpuAggregateExec;
pub use self::plan::AggregatePlan;
