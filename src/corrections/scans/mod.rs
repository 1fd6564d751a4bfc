//! Where DataFusion's Parquet scans are wrong.
//!
//! | File | The fault | Corrected in |
//! |---|---|---|
//! | [`float_statistics`] | A file's bounds leave NaN out. They are taken for the values of a column, for its `min` and `max`, and for the files' order. | The statistics |
//! | [`nan_pruning`] | Row groups and pages are pruned by such bounds, with their NaN rows. A bloom filter tells `-0.0` from `0.0`. | The footer |
//! | [`int96`], [`encrypted_int96`] | An INT96 timestamp beyond the years of nanoseconds wraps round. | The reader |

mod encrypted_int96;
mod float_statistics;
mod int96;
mod nan_pruning;
mod readers;
mod rewrite;

pub use self::float_statistics::{DistrustFloatBounds, distrust_float_bounds};
pub use self::nan_pruning::{BOUNDS_HIDE_NO_NAN, is_float, without_bounds};
pub use self::readers::{
    DecodedOnDevice, correct_readers, may_be_encrypted, needs_corrected_readers, with_corrected_readers,
};
