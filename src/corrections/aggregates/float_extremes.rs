//! Stock's grouped `min` and `max` take any value after a NaN, and start from the largest finite one. These follow the total order.

use std::cmp::Ordering;

use datafusion::arrow::array::{ArrowNativeTypeOp, ArrowPrimitiveType};
use datafusion::arrow::datatypes::{DataType, Float16Type, Float32Type, Float64Type};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::{AggregateUDF, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

/// `None` unless the function is one of the two, of floats.
pub fn accumulator(function: &AggregateUDF, data_type: &DataType) -> Option<Box<dyn GroupsAccumulator>> {
    let better = match function.inner() {
        kind if kind.is::<Min>() => Ordering::Less,
        kind if kind.is::<Max>() => Ordering::Greater,
        _ => return None,
    };
    match data_type {
        DataType::Float16 => Some(extreme::<Float16Type>(better)),
        DataType::Float32 => Some(extreme::<Float32Type>(better)),
        DataType::Float64 => Some(extreme::<Float64Type>(better)),
        _ => None,
    }
}

fn extreme<T: ArrowPrimitiveType + Send>(better: Ordering) -> Box<dyn GroupsAccumulator> {
    let worst = if better.is_lt() { T::Native::MAX_TOTAL_ORDER } else { T::Native::MIN_TOTAL_ORDER };
    let keep_better = move |best: &mut T::Native, value: T::Native| {
        if value.compare(*best) == better {
            *best = value;
        }
    };
    Box::new(PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep_better).with_starting_value(worst))
}
