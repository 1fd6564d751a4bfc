//! Turns a table into one with a row for each group.
//!
//! An [`AggregateProgram`] sorts the table once for each order that its functions need, always by the group keys first.
//! So every pass meets the groups in the same order. A group is then a stretch of slots, and a function counts, picks,
//! totals or joins the group's [`members`].
//!
//! Lists come down as their items, and become a host column. Texts are joined on the device.

mod evaluate;
mod lists;
mod members;
mod program;
mod text;

pub use self::program::{AggregateProgram, Call, Function, Pass};
