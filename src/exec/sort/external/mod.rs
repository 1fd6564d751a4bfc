//! The sort of an input that is larger than the device's budget or DataFusion's memory pool.
//!
//! 1. Consecutive *parts* of the input become sorted *runs* in host memory.
//! 2. Whenever the pool is full, the runs in memory are merged into one run on disk.
//! 3. The output is the merge of all runs.
//!
//! Every sort and merge is a *job*: one round trip through the device.

mod jobs;
mod merge;
mod parts;
mod reservation;
mod run_set;
mod runs;
mod sorter;

pub use self::parts::SortInParts;
