//! Says in the table layer's terms what a chain of stock nodes computes, or why the device cannot.

mod calendar_bound;
mod chain;
mod columns;
mod distinct_on;
mod frames;
mod functions;
mod rank_filter;
mod refusal;

pub use self::chain::Chain;
pub use self::refusal::Refusal;
