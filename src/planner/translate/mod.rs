//! Says in the table layer's terms what a chain of stock nodes computes, or why the device cannot.

mod calendar_bound;
mod chain;
mod columns;
mod distinct_on;
mod frames;
mod functions;
mod placement;
mod rank_filter;

pub use self::chain::Chain;
