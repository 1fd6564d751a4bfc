//! An `ORDER BY` as one sort for each range of keys, with nothing to merge.
//!
//! ```text
//!   keys ──► Sample ══► all samples ─┐                                            ┌─► Return ══► the client, range by range
//!                                    ├─► Route ══► Receive ──► a stock SortExec ──┤
//!   rows ────────────────────────────┘                                            └─► Write ══► Count
//! ```
//!
//! Each `══►` is one of Ballista's shuffles. That after `Route` is its hash shuffle, of [`parcels`] whose [`tags`] are chosen to
//! hash to their ranges. Executors put the sort on their GPUs as they do any other.
//!
//! Ballista's own range shuffle routes by the first key alone, which must have a fixed width, and cannot divide the rows of one value.

mod node;
mod packing;
mod parcels;
mod planner;
mod receive;
mod route;
mod sample;
mod splitters;
mod step;
mod tags;
mod write;

pub use self::node::RangeExec;
pub use self::parcels::{PARCELS, PARCELS_PER_BATCH};
pub use self::planner::RangePlanner;
