//! Says in the table layer's terms what a chain of stock nodes computes, or why the device cannot.

mod aggregate_calls;
mod calendar_bound;
mod chain;
mod columns;
mod frames;
mod functions;
mod placement;
mod rank_filter;
mod stages;

pub use self::chain::Chain;
pub use self::stages::Stages;
