//! Window functions. They are known by their Rust types, since a user can give any name to a function of their own.

use std::any::Any;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_window::cume_dist::CumeDist;
use datafusion::functions_window::lead_lag::WindowShift;
use datafusion::functions_window::nth_value::{NthValue, NthValueKind};
use datafusion::functions_window::ntile::Ntile;
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::WindowExpr;

use super::columns::TableColumns;
use super::frames::frame_of;
use crate::corrections::{BuiltIn, as_aggregate, has_filter, quantile_of};
use crate::exec::Expr;
use crate::exec::{Refusal, Translated, refuse};
use crate::table::window::{Bound, Function, RangeOffset, Ranking};

pub fn function_of(window: &dyn WindowExpr, columns: &mut TableColumns) -> Translated<Function> {
    match (BuiltIn::of(window), as_aggregate(window)) {
        (Some(function), _) => built_in(window, &function, columns),
        (_, Some(function)) => aggregate(window, function, columns),
        _ => refuse(format!("the device cannot compute {}", window.name())),
    }
}

fn built_in(window: &dyn WindowExpr, function: &BuiltIn, columns: &mut TableColumns) -> Translated<Function> {
    let kind: &dyn Any = function.function.inner().as_ref();
    let rank = kind.downcast_ref::<Rank>();
    let ranking = |ranking| Ok(Function::Ranking { ranking, buckets: 0 });
    match () {
        _ if kind.is::<RowNumber>() => ranking(Ranking::RowNumber),
        _ if rank == Some(&Rank::basic()) => ranking(Ranking::Rank),
        _ if rank == Some(&Rank::dense_rank()) => ranking(Ranking::DenseRank),
        _ if rank == Some(&Rank::percent_rank()) => ranking(Ranking::PercentRank),
        _ if kind.is::<CumeDist>() => ranking(Ranking::CumeDist),
        _ if kind.is::<Ntile>() => match function.integer_argument(0, 0) {
            Some(buckets @ 1..) => Ok(Function::Ranking { ranking: Ranking::Ntile, buckets: buckets as u64 }),
            _ => refuse("ntile needs a positive number"),
        },
        _ if kind.is::<WindowShift>() || kind.is::<NthValue>() => navigation(window, function, kind, columns),
        _ => refuse(format!("the device has no function {}", function.function.name())),
    }
}

/// `lag`, `lead`, and the three that pick a row of the frame.
fn navigation(
    window: &dyn WindowExpr,
    function: &BuiltIn,
    kind: &dyn Any,
    columns: &mut TableColumns,
) -> Translated<Function> {
    let argument = only_value(window, columns)?;
    let ignore_nulls = function.modifiers.ignore_nulls;
    let data_type = window.field()?.data_type().clone();
    if data_type.is_null() || columns.type_of(&argument)? != data_type {
        return refuse(format!("the argument of {} has no type", function.function.name()));
    }
    let counted = if ignore_nulls { columns.nulls_of(&argument)? } else { None };
    let is_not_constant = || Refusal(format!("argument 2 of {} is not a constant", function.function.name()));

    if let Some(nth) = kind.downcast_ref::<NthValue>() {
        // The optimizer reverses the first two by swapping them.
        let n = match nth.kind() {
            NthValueKind::First => 1,
            NthValueKind::Last => -1,
            NthValueKind::Nth => {
                let n = function.integer_argument(1, 0).ok_or_else(is_not_constant)?;
                if function.modifiers.is_reversed { n.saturating_neg() } else { n }
            }
        };
        let value = columns.value(&argument, false)?;
        let frame = frame_of(window, columns)?;
        return Ok(Function::Nth { value, counted, n, frame });
    }

    let steps = function.shift_steps().ok_or_else(is_not_constant)?;
    if steps == 0 && ignore_nulls {
        return refuse("an offset of 0 has no one meaning under IGNORE NULLS");
    }
    let default = match constant_argument(function, 2)? {
        Some(default) if !default.data_type().is_null() => default.cast_to(&data_type)?,
        _ => ScalarValue::try_from(&data_type)?,
    };
    let default = default.to_array()?;
    if *default.data_type() != data_type {
        return refuse(format!("its default is not of type {data_type}"));
    }
    Ok(Function::Shift { value: columns.value(&argument, default.logical_null_count() == 0)?, counted, steps, default })
}

fn aggregate(
    window: &dyn WindowExpr,
    function: &AggregateFunctionExpr,
    columns: &mut TableColumns,
) -> Translated<Function> {
    let kind: &dyn Any = function.fun().inner().as_ref();
    let name = function.fun().name();
    let quantile = quantile_of(function.fun(), &window.expressions());
    let is_total = kind.is::<Count>() || kind.is::<Sum>() || kind.is::<Avg>();
    if !(is_total || kind.is::<Min>() || kind.is::<Max>() || quantile.is_some()) {
        return refuse(format!("the device has no function {name}"));
    }
    if has_filter(window) {
        return refuse("its FILTER was planned without with_gpu_sort");
    }
    let argument = match quantile {
        Some(_) => columns.view.resolve(&window.expressions()[0])?,
        None => only_value(window, columns)?,
    };
    let frame = frame_of(window, columns)?;
    let data_type = columns.type_of(&argument)?;
    let is_distinct = function.is_distinct();
    let is_flat = !(data_type.is_nested() || data_type.is_null() || is_encoded(&data_type));
    // A month back from a later time can be an earlier time.
    let ends_ascend = ![frame.start, frame.end].iter().any(|end| matches!(end, Bound::Range(RangeOffset::Computed(_))));
    let nulls_last = |descending| SortOptions { descending, nulls_first: false };

    Ok(match quantile {
        Some(quantile) if !is_distinct && quantile.runs_on_device_for(&data_type) => {
            Function::Quantile { value: columns.exact_key(&argument, nulls_last(false))?, quantile, frame }
        }
        _ if (kind.is::<Min>() || kind.is::<Max>()) && is_flat => {
            let value = columns.exact_key(&argument, nulls_last(kind.is::<Max>()))?;
            columns.value(&argument, false)?;
            Function::Least { value, frame }
        }
        _ if kind.is::<Count>() && !is_distinct => Function::Count { counted: columns.nulls_of(&argument)?, frame },
        _ if kind.is::<Count>() && is_flat && ends_ascend => {
            Function::CountDistinct { value: columns.key(&argument, nulls_last(false))?, frame }
        }
        _ if kind.is::<Sum>() && is_distinct && data_type == DataType::Int64 && ends_ascend => {
            Function::SumDistinct { value: columns.key(&argument, nulls_last(false))?, frame }
        }
        _ if kind.is::<Sum>() && !is_distinct && is_summable(&data_type) => {
            Function::Sum { value: columns.value(&argument, false)?, frame }
        }
        _ if kind.is::<Avg>() && !is_distinct && is_summable(&data_type) => {
            Function::Average { value: columns.value(&argument, false)?, frame }
        }
        _ => {
            return refuse(format!(
                "the device has no {name}({}{data_type})",
                if is_distinct { "DISTINCT " } else { "" }
            ));
        }
    })
}

pub fn is_encoded(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(..) | DataType::RunEndEncoded(..))
}

/// DataFusion has widened integers and floats to 64 bits. Other intervals have parts that are added separately.
pub fn is_summable(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Int64 | UInt64 | Float64 | Duration(_) | Interval(IntervalUnit::YearMonth) => true,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => *scale >= 0,
        _ => false,
    }
}

/// The argument that varies from row to row, over the table.
fn only_value(window: &dyn WindowExpr, columns: &TableColumns) -> Translated<Expr> {
    match &window.expressions()[..] {
        [value] => columns.view.resolve(value),
        [value, _] if BuiltIn::of(window).is_some() => columns.view.resolve(value),
        _ => refuse(format!("{} does not have one argument", window.name())),
    }
}

fn constant_argument<'a>(function: &BuiltIn<'a>, index: usize) -> Translated<Option<&'a ScalarValue>> {
    match function.expr.args().get(index).map(|argument| argument.downcast_ref::<Literal>()) {
        Some(None) => refuse(format!("argument {} of {} is not a constant", index + 1, function.function.name())),
        constant => Ok(constant.flatten().map(Literal::value)),
    }
}
