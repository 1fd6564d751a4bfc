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
use datafusion::functions_window::lead_lag::{WindowShift, WindowShiftKind};
use datafusion::functions_window::nth_value::{NthValue, NthValueKind};
use datafusion::functions_window::ntile::Ntile;
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::WindowUDFExpr;

use super::columns::{Expr, TableColumns};
use super::frames::frame_of;
use super::hidden::{Modifiers, as_built_in, check_has_no_filter};
use super::refusal::{Translated, refuse};
use crate::table::window::{Bound, Function, RangeOffset, Ranking};

pub fn function_of(window: &dyn WindowExpr, columns: &mut TableColumns) -> Translated<Function> {
    let plain = window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    let sliding = window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr);
    match (as_built_in(window), plain.or(sliding)) {
        (Some(function), _) => built_in(window, function, columns),
        (_, Some(function)) => aggregate(window, function, columns),
        _ => refuse(format!("the device cannot compute {}", window.name())),
    }
}

fn built_in(window: &dyn WindowExpr, function: &WindowUDFExpr, columns: &mut TableColumns) -> Translated<Function> {
    let kind: &dyn Any = function.fun().inner().as_ref();
    let rank = kind.downcast_ref::<Rank>();
    let ranking = |ranking| Ok(Function::Ranking { ranking, buckets: 0 });
    match () {
        _ if kind.is::<RowNumber>() => ranking(Ranking::RowNumber),
        _ if rank == Some(&Rank::basic()) => ranking(Ranking::Rank),
        _ if rank == Some(&Rank::dense_rank()) => ranking(Ranking::DenseRank),
        _ if rank == Some(&Rank::percent_rank()) => ranking(Ranking::PercentRank),
        _ if kind.is::<CumeDist>() => ranking(Ranking::CumeDist),
        _ if kind.is::<Ntile>() => match integer_argument(function, 0)? {
            Some(buckets @ 1..) => Ok(Function::Ranking { ranking: Ranking::Ntile, buckets: buckets as u64 }),
            _ => refuse("ntile needs a positive number"),
        },
        _ if kind.is::<WindowShift>() || kind.is::<NthValue>() => navigation(window, function, kind, columns),
        _ => refuse(format!("the device has no function {}", function.fun().name())),
    }
}

/// `lag`, `lead`, and the three that pick a row of the frame.
fn navigation(
    window: &dyn WindowExpr,
    function: &WindowUDFExpr,
    kind: &dyn Any,
    columns: &mut TableColumns,
) -> Translated<Function> {
    let (argument, Modifiers { is_reversed, ignore_nulls }) = (only_value(window, columns)?, Modifiers::of(function)?);
    let data_type = window.field()?.data_type().clone();
    if data_type.is_null() || columns.type_of(&argument)? != data_type {
        return refuse(format!("the argument of {} has no type", function.fun().name()));
    }
    let counted = if ignore_nulls { columns.nulls_of(&argument)? } else { None };
    let forwards = |steps: i64| if is_reversed { steps.saturating_neg() } else { steps };

    if let Some(nth) = kind.downcast_ref::<NthValue>() {
        // The optimizer reverses the first two by swapping them.
        let n = match nth.kind() {
            NthValueKind::First => 1,
            NthValueKind::Last => -1,
            NthValueKind::Nth => forwards(integer_argument(function, 1)?.unwrap_or(0)),
        };
        let (value, frame) = (columns.value(&argument, false)?, frame_of(window, columns)?);
        return Ok(Function::Nth { value, counted, n, frame });
    }

    let is_lag = kind.downcast_ref::<WindowShift>().is_some_and(|shift| *shift.kind() == WindowShiftKind::Lag);
    let offset = integer_argument(function, 1)?.unwrap_or(1);
    if offset == 0 && ignore_nulls {
        return refuse("an offset of 0 has no one meaning under IGNORE NULLS");
    }
    let default = match constant_argument(function, 2)? {
        Some(default) if !default.data_type().is_null() => default.cast_to(&data_type)?,
        _ => ScalarValue::try_from(&data_type)?,
    };
    let (steps, default) = (forwards(if is_lag { offset.saturating_neg() } else { offset }), default.to_array()?);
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
    let (kind, name): (&dyn Any, _) = (function.fun().inner().as_ref(), function.fun().name());
    if !(kind.is::<Count>() || kind.is::<Sum>() || kind.is::<Avg>() || kind.is::<Min>() || kind.is::<Max>()) {
        return refuse(format!("the device has no function {name}"));
    }
    check_has_no_filter(window)?;
    let (argument, frame) = (only_value(window, columns)?, frame_of(window, columns)?);
    let (data_type, is_distinct) = (columns.type_of(&argument)?, function.is_distinct());
    let is_flat = !(data_type.is_nested() || data_type.is_null() || is_encoded(&data_type));
    // A month back from a later time can be an earlier time.
    let ends_ascend = ![frame.start, frame.end].iter().any(|end| matches!(end, Bound::Range(RangeOffset::Computed(_))));
    let mut key = |descending| columns.key(&argument, SortOptions { descending, nulls_first: false });

    Ok(match () {
        _ if (kind.is::<Min>() || kind.is::<Max>()) && is_flat => {
            let value = key(kind.is::<Max>())?;
            columns.value(&argument, false)?;
            Function::Least { value, frame }
        }
        _ if kind.is::<Count>() && !is_distinct => Function::Count { counted: columns.nulls_of(&argument)?, frame },
        _ if kind.is::<Count>() && is_flat && ends_ascend => Function::CountDistinct { value: key(false)?, frame },
        _ if kind.is::<Sum>() && is_distinct && data_type == DataType::Int64 && ends_ascend => {
            Function::SumDistinct { value: key(false)?, frame }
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

fn is_encoded(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(..) | DataType::RunEndEncoded(..))
}

/// DataFusion has widened integers and floats to 64 bits. Other intervals have parts that are added separately.
fn is_summable(data_type: &DataType) -> bool {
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
        [value] => columns.resolve(value),
        [value, _] if as_built_in(window).is_some() => columns.resolve(value),
        _ => refuse(format!("{} does not have one argument", window.name())),
    }
}

fn constant_argument(function: &WindowUDFExpr, index: usize) -> Translated<Option<&ScalarValue>> {
    match function.args().get(index).map(|argument| argument.downcast_ref::<Literal>()) {
        Some(None) => refuse(format!("argument {} of {} is not a constant", index + 1, function.fun().name())),
        constant => Ok(constant.flatten().map(Literal::value)),
    }
}

/// DataFusion reads a null as 0.
fn integer_argument(function: &WindowUDFExpr, index: usize) -> Translated<Option<i64>> {
    let Some(constant) = constant_argument(function, index)? else { return Ok(None) };
    Ok(Some(if constant.is_null() { 0 } else { constant.cast_to(&DataType::Int64)?.try_into()? }))
}
