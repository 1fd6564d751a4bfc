//! Runs any [`Operator`] over any source, for any consumer. [`run`] has the steps.

mod assignment;
mod entry;
mod fallback;
mod operator;
mod parts;
mod plan_node;
mod run;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod whole_groups;

pub use self::entry::Driver;
pub use self::operator::{InParts, Operator, Parts, Remainder};
pub(super) use self::plan_node::runs_on_driver;
pub use self::whole_groups::{GroupWise, WholeGroups};
