//! `GpuWindowExec`. [`translate`] turns stock nodes into a plan for the table layer, and [`driver`] runs that.

mod cost;
mod driver;
mod in_parts;
mod node;
mod plan;
#[cfg(feature = "proto")]
mod portable;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod translate;

pub use self::node::GpuWindowExec;
pub use self::translate::{Chain, Refusal, window_functions};
