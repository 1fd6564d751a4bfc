//! Says in the table layer's terms what a chain of stock nodes computes, or why the device cannot.

mod chain;
mod columns;
mod distinct_on;
mod frames;
mod functions;
mod hidden;
mod rank_filter;
mod refusal;

pub use self::chain::{Chain, window_functions};
#[cfg(feature = "proto")]
pub use self::hidden::{Modifiers, as_built_in};
pub use self::refusal::Refusal;
