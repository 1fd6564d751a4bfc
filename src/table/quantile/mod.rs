//! Medians and percentiles, on the [`host`] and on the [`device`]. Both give the same bits.

mod definition;
mod device;
mod host;

pub use self::definition::{Quantile, rank_of_discrete};
pub use self::host::{Interpolated, OverInterpolated};
