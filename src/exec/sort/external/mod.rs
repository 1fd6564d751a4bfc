//! The sort of an input that is larger than the device's budget or DataFusion's memory pool.
//!
//! 1. Consecutive *parts* of the input become sorted *runs* in host memory.
//! 2. Whenever the pool is full, the runs in memory are merged into one run on disk.
//! 3. The output is the merge of all runs.
//!
//! Every sort and merge is a *job*: one round trip through the device.
//!
//! Four jobs run at once, each under a lease (`device/budget.rs`) of up to a quarter of the budget. If an allocation
//! fails all the same, the part is halved. Runs carry their computed keys, and one on disk is dealt out to four files.
//!
//! A merge cuts the runs into *ranges*. A range's first word is merged by rank if it has up to four runs, and sorted if
//! more. With too many runs for their slices to be efficient, neighbours are merged first. A range's rows stay on the
//! host until its job has succeeded, so after a fault the stock nodes get exactly the rest.

mod jobs;
mod merge;
mod parts;
mod reservation;
mod run_set;
mod runs;
mod sorter;

pub use self::parts::SortInParts;
