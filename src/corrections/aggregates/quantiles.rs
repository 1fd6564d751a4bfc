//! Stock's `median` collects the values for both quantiles, and [`Quantile`] computes the result.

use std::sync::Arc;

use datafusion::arrow::array::{ArrowPrimitiveType, AsArray, ListArray, PrimitiveArray};
use datafusion::functions_aggregate::median::Median;
use datafusion::functions_aggregate::percentile_cont::PercentileCont;
use datafusion::logical_expr::AggregateUDF;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::physical_expr::PhysicalExpr;

use crate::functions::{Finish, fraction_in, is_descending};
use crate::table::quantile::{Interpolated, OverInterpolated, Quantile};

/// `None` for any other function, and for a fraction that stock refuses.
pub fn quantile_of(function: &AggregateUDF, arguments: &[Arc<dyn PhysicalExpr>]) -> Option<Quantile> {
    match function.inner() {
        kind if kind.is::<Median>() => Some(Quantile::Median),
        kind if kind.is::<PercentileCont>() => fraction_in(arguments).map(Quantile::Continuous),
        _ => None,
    }
}

pub fn finish(function: &AggregateUDF, args: &AccumulatorArgs) -> Option<Finish> {
    let quantile = quantile_of(function, args.exprs)?;
    // A median has no direction, even if it is given an order.
    let descending = quantile != Quantile::Median && is_descending(args);
    OfLists { quantile, descending }.over_type(args.expr_fields.first()?.data_type())
}

struct OfLists {
    quantile: Quantile,
    descending: bool,
}

impl OverInterpolated for OfLists {
    type Output = Finish;

    fn over<T: ArrowPrimitiveType<Native: Interpolated>>(self) -> Finish {
        Arc::new(move |lists: ListArray| {
            let (_, offsets, items, _) = lists.into_parts();
            let (data_type, values, _) = items.as_primitive::<T>().clone().into_parts();
            // Their only owner gets the values without a copy.
            drop(items);
            let mut values = Vec::from(values);
            let results = offsets
                .windows(2)
                .map(|ends| self.quantile.of_values(&mut values[ends[0] as usize..ends[1] as usize], self.descending));
            Ok(Arc::new(results.collect::<PrimitiveArray<T>>().with_data_type(data_type)))
        })
    }
}
