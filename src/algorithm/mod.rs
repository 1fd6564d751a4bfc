//! Launch plans over plain device buffers. Nothing here knows Arrow or DataFusion.

mod bit_index;
mod bitonic;
pub mod compress;
pub mod decompress;
mod dispatch;
mod gather;
mod hybrid;
mod merge;
mod pairs;
mod presorted;
mod radix;
mod records;
mod sample;
mod scan;
mod segmented;
mod select;
mod sizes;
#[cfg(all(test, feature = "emulator"))]
pub mod testing;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod ties;
pub mod tuning;
mod wavelet;

pub use bit_index::{BitIndex, RawBitIndex};
pub use bitonic::BITONIC_MAX_KEYS;
pub use dispatch::{Algorithm, sort};
pub use gather::{GatherColumn, gather, row_numbers};
pub use merge::merge_runs;
pub use pairs::{Pairs, Words};
pub use records::{KeyEncoding, Records, gather_records};
pub use scan::exclusive_scan;
pub use segmented::sort_segments;
pub use sizes::{MAX_ROWS, bit_width, map_blocks, reduce_blocks, within_reach};
pub use ties::{Continuation, Mark, Permutation, Ranks, Round, TiedRows};
pub use wavelet::{RawWaveletMatrix, WaveletMatrix};
