//! `GpuWindowExec`. [`translate`] turns stock nodes into a plan for the table layer, and [`driver`] runs that.

mod corrected;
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

pub use self::corrected::{CorrectedWindowExec, window_functions};
pub use self::node::GpuWindowExec;
#[cfg(feature = "proto")]
pub use self::portable::restore_modifiers;
pub use self::translate::{Chain, Refusal};
