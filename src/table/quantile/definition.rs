//! Where a quantile lies among values that are in order.

use arrow::datatypes::DataType;

/// A value between two neighbours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantile {
    /// Of floats or decimals. A decimal is rounded towards zero.
    Median,
    /// Of floats, at a fraction from 0 to 1.
    Continuous(f64),
}

impl Quantile {
    pub fn fraction(self) -> f64 {
        match self {
            Self::Median => 0.5,
            Self::Continuous(fraction) => fraction,
        }
    }

    /// Among `count` values, of which there is at least one: the rank of the near neighbour, and the weight of the next.
    pub fn place(self, count: usize) -> (usize, f64) {
        let position = self.fraction() * (count - 1) as f64;
        (position as usize, position.fract())
    }

    pub fn runs_on_device_for(self, data_type: &DataType) -> bool {
        matches!(data_type, DataType::Float32 | DataType::Float64) || (self == Self::Median && data_type.is_decimal())
    }
}

/// The rank of the first of `count` values up to which there is that `fraction` of all.
pub fn rank_of_discrete(fraction: f64, count: usize) -> usize {
    ((fraction * count as f64).ceil() as usize).saturating_sub(1)
}
