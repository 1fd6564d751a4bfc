//! The consumer of an order that computes window functions.
//!
//! A [`WindowProgram`] orders a table once or several times, and adds a column for each function. Kernels work
//! on *slots*, the places of the current order, and write each result to the slot's row. So a result is an ordinary
//! column: a later window may order by it, and a [`Gather`](super::Gather) brings it down like any other.

mod distinct;
mod evaluate;
mod frames;
mod navigation;
mod program;
mod ranks;
mod slots;

pub use self::program::{Bound, Frame, Function, RangeOffset, RankFilter, Ranking, Step, Window, WindowProgram};
