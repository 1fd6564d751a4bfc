//! The consumer of an order that computes window functions.
//!
//! A [`WindowProgram`] orders a table once or several times, and adds a column for each function. Kernels work
//! on *slots*, the places of the current order, and write each result to the slot's row. So a result is an ordinary
//! column: a later window may order by it, and a [`Gather`](super::Gather) brings it down like any other.
//!
//! 1. Bitmaps mark the slots that start a partition or a peer group. Their `BitIndex` counts the set bits before a slot, and
//!    finds the nth, in constant time. All ranks are arithmetic on those two questions, and so are `count` and `IGNORE NULLS`.
//! 2. Any frame becomes a first and a last slot ([`frames`]), so no function knows how it was stated.
//! 3. Sums climb a tree with 16 children a node, whose levels hold prefix and suffix totals. `min` and `max` climb it over their
//!    values' ranks. They and `lag` find a row, and one kernel takes that row's value, whatever its type.

mod distinct;
mod evaluate;
mod frames;
mod navigation;
mod program;
mod ranks;
mod slots;

pub use self::program::{Bound, Frame, Function, RangeOffset, RankFilter, Ranking, Step, Window, WindowProgram};
