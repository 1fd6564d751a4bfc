//! The arithmetic of a quantile, which `kernels/quantiles.cuh` follows step for step.

use arrow::array::{ArrowNativeTypeOp, ArrowPrimitiveType};
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Float16Type, Float32Type, Float64Type, i256,
};
use half::f16;

use super::definition::Quantile;

/// A float or a decimal.
pub trait Interpolated: ArrowNativeTypeOp {
    /// For a `weight` above 0 and below 1.
    fn between(self, far: Self, weight: f64, quantile: Quantile) -> Self;
}

impl Quantile {
    /// Reorders the values.
    pub fn of_values<T: Interpolated>(self, values: &mut [T], descending: bool) -> Option<T> {
        let (rank, weight) = self.place(Some(values.len()).filter(|&count| count > 0)?);
        let rank = if descending { values.len() - 1 - rank } else { rank };
        let (lower, &mut near, higher) = values.select_nth_unstable_by(rank, |a, b| a.compare(*b));
        let far = match descending {
            _ if weight == 0.0 => return Some(near),
            true => lower.iter().copied().max_by(|a, b| a.compare(*b)),
            false => higher.iter().copied().min_by(|a, b| a.compare(*b)),
        };
        Some(near.between(far?, weight, self))
    }
}

/// No finite values give an infinity. `None` between the two infinities.
fn interpolate(near: f64, far: f64, weight: f64, quantile: Quantile) -> Option<f64> {
    let between = match quantile {
        Quantile::Median if (near + far).is_finite() => (near + far) / 2.0,
        Quantile::Median => near / 2.0 + far / 2.0,
        _ if (far - near).is_finite() => near + (far - near) * weight,
        _ => near * (1.0 - weight) + far * weight,
    };
    (!between.is_nan()).then_some(between)
}

macro_rules! floats {
    ($($float:ty: $narrow:expr, $nan:expr;)*) => {$(
        impl Interpolated for $float {
            fn between(self, far: Self, weight: f64, quantile: Quantile) -> Self {
                let nan = [far, self].into_iter().find(|value| value.is_nan());
                let between = || interpolate(self.into(), far.into(), weight, quantile).map($narrow);
                nan.or_else(between).unwrap_or(Self::from_bits($nan))
            }
        }
    )*};
}

floats! {
    f16: f16::from_f64, 0x7e00;
    f32: |wide| wide as f32, 0x7fc0_0000;
    f64: |wide| wide, 0x7ff8 << 48;
}

macro_rules! decimals {
    ($($integer:ty),*) => {$(
        impl Interpolated for $integer {
            fn between(self, far: Self, _weight: f64, _median: Quantile) -> Self {
                self.midpoint(far)
            }
        }
    )*};
}

decimals!(i32, i64, i128);

impl Interpolated for i256 {
    // Two decimals of 76 digits still add up to less than 2^255.
    fn between(self, far: Self, _weight: f64, _median: Quantile) -> Self {
        self.wrapping_add(far) / i256::from_i128(2)
    }
}

/// Work that is generic over the Arrow types whose values are [`Interpolated`].
pub trait OverInterpolated: Sized {
    type Output;

    fn over<T: ArrowPrimitiveType<Native: Interpolated>>(self) -> Self::Output;

    /// `None` for any other type.
    fn over_type(self, data_type: &DataType) -> Option<Self::Output> {
        Some(match data_type {
            DataType::Float16 => self.over::<Float16Type>(),
            DataType::Float32 => self.over::<Float32Type>(),
            DataType::Float64 => self.over::<Float64Type>(),
            DataType::Decimal32(..) => self.over::<Decimal32Type>(),
            DataType::Decimal64(..) => self.over::<Decimal64Type>(),
            DataType::Decimal128(..) => self.over::<Decimal128Type>(),
            DataType::Decimal256(..) => self.over::<Decimal256Type>(),
            _ => return None,
        })
    }
}
