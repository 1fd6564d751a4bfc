//! Aggregate functions. They are known by their Rust types, since a user can give any name to a function of their own.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::first_last::{FirstValue, LastValue};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::nth_value::NthValueAgg;
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::string_agg::StringAgg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Literal, case, is_not_null, lit};

use super::columns::TableColumns;
use super::functions::{is_encoded, is_summable};
use crate::corrections::{merging_zeros, quantile_of, stock_function};
use crate::exec::{Expr, Refusal, Translated, refuse};
use crate::functions::{OrderedSet, fraction_in};
use crate::table::aggregate::Function;
use crate::table::quantile::Quantile;
use crate::table::{SortKey, contains_type, is_scalar, is_string};

/// Whether the function gains from an order, so that its aggregate is worth the device.
pub fn is_ordered(call: &AggregateFunctionExpr) -> bool {
    let function = stock_function(call.fun());
    let kind = function.inner();
    let is_list = kind.is::<ArrayAgg>() || kind.is::<StringAgg>();
    let is_pick = kind.is::<FirstValue>() || kind.is::<LastValue>() || kind.is::<NthValueAgg>();
    (call.is_distinct() && !(kind.is::<Min>() || kind.is::<Max>()))
        || ((is_list || is_pick) && !call.order_bys().is_empty())
        || kind.is::<OrderedSet>()
        || quantile_of(function, &call.expressions()).is_some()
}

/// One call, with its expressions over the table.
pub struct StockCall<'a> {
    pub call: &'a AggregateFunctionExpr,
    pub value: Expr,
    /// As the optimizer has left it.
    pub order: Vec<PhysicalSortExpr>,
    pub filter: Option<Expr>,
    pub is_distinct: bool,
}

/// A call in the table layer's terms.
pub struct TranslatedCall {
    pub function: Function,
    pub counted: Option<usize>,
    pub is_distinct: bool,
    /// Within each group. `None` if any will do.
    pub order: Option<Vec<SortKey>>,
}

impl StockCall<'_> {
    pub fn translate(mut self, columns: &mut TableColumns) -> Translated<TranslatedCall> {
        let (stock, arguments) = (stock_function(self.call.fun()), self.call.expressions());
        let (kind, name) = (stock.inner(), stock.name());
        let data_type = columns.type_of(&self.value)?;
        let is_mode = kind.downcast_ref::<OrderedSet>().map(|set| set.is_mode);
        let is_pick = kind.is::<FirstValue>() || kind.is::<LastValue>() || kind.is::<NthValueAgg>();
        let is_extreme = kind.is::<Min>() || kind.is::<Max>();
        let is_flat = !(data_type.is_nested() || is_encoded(&data_type));
        let constant = arguments.get(1).and_then(|argument| argument.downcast_ref()).map(Literal::value);
        let unsupported = || Refusal(format!("the device has no {name} of {data_type} in this form"));
        self.is_distinct &= !is_extreme;
        if data_type.is_null()
            || (self.is_distinct && (is_pick || (!is_flat && contains_type(&data_type, &DataType::is_floating))))
        {
            return Err(unsupported());
        }
        if self.is_distinct || is_mode == Some(true) {
            self.value = merging_zeros(self.value, &data_type)?;
        }
        if self.call.is_reversed() {
            self.order = self.order.iter().map(PhysicalSortExpr::reverse).collect();
        }

        let quantile = quantile_of(stock, &arguments);
        let is_list = kind.is::<ArrayAgg>() || kind.is::<StringAgg>();
        let has_direction = is_list || is_mode.is_some() || matches!(quantile, Some(Quantile::Continuous(_)));
        let order = if self.is_distinct || is_extreme || is_mode.is_some() || quantile.is_some() {
            if is_list && self.order.iter().any(|key| key.expr != Arc::clone(&self.value)) {
                return refuse(format!("a DISTINCT {name} has another order than that of its values"));
            }
            // Nulls stand where a list wants them. All other functions skip them, and so can share one order.
            let options = self.order.first().filter(|_| has_direction).map(|key| key.options);
            let shared = SortOptions::new(options.is_some_and(|options| options.descending), false);
            Some(vec![columns.exact_key(&self.value, options.filter(|_| is_list).unwrap_or(shared))?])
        } else if is_list || is_pick {
            Some(columns.resolved_sort_keys(&self.order)?)
        } else {
            None
        };

        let mut on_device = || columns.exact_key(&self.value, SortOptions::default()).map(|key| key.column);
        let is_variance = kind.is::<VarianceSample>() || kind.is::<VariancePopulation>();
        let takes_root = kind.is::<Stddev>() || kind.is::<StddevPop>();
        let function = match (quantile, constant) {
            (Some(quantile), _) if quantile.runs_on_device_for(&data_type) => {
                Function::Quantile(on_device()?, quantile)
            }
            _ if kind.is::<Count>() && arguments.len() == 1 => {
                Function::Count(self.is_distinct.then(on_device).transpose()?)
            }
            _ if kind.is::<Sum>() && is_summable(&data_type) => Function::Sum(on_device()?),
            _ if kind.is::<Avg>() && is_summable(&data_type) => Function::Average(on_device()?),
            _ if (is_variance || takes_root) && data_type == DataType::Float64 => {
                let is_sample = kind.is::<VarianceSample>() || kind.is::<Stddev>();
                Function::Variance { value: on_device()?, is_sample, takes_root }
            }
            (_, Some(separator)) if kind.is::<StringAgg>() && is_string(&data_type) => {
                Function::Text(on_device()?, separator.try_as_str().flatten().unwrap_or_default().into())
            }
            _ if kind.is::<ArrayAgg>() => Function::List(columns.payload(&self.value, false)?),
            _ if *self.call.field().data_type() != data_type => return Err(unsupported()),
            _ if is_extreme && is_flat => Function::Nth(on_device()?, if kind.is::<Min>() { 1 } else { -1 }),
            _ if is_mode == Some(true) => Function::Mode(columns.payload(&self.value, false)?),
            _ if is_mode == Some(false) => Function::DiscretePercentile(
                columns.payload(&self.value, false)?,
                fraction_in(&arguments).ok_or_else(unsupported)?,
            ),
            (_, Some(&ScalarValue::Int64(Some(n)))) if kind.is::<NthValueAgg>() && n != 0 => {
                Function::Nth(columns.payload(&self.value, false)?, n)
            }
            // The optimizer reverses these two by swapping them.
            (_, None) if is_pick && !kind.is::<NthValueAgg>() => {
                let is_first = kind.is::<FirstValue>() != self.call.is_reversed();
                Function::Nth(columns.payload(&self.value, false)?, if is_first { 1 } else { -1 })
            }
            _ => return Err(unsupported()),
        };
        let skips_nulls =
            !(is_pick || kind.is::<ArrayAgg>()) || (self.call.ignore_nulls() && !kind.is::<NthValueAgg>());
        Ok(TranslatedCall {
            counted: self.counted(skips_nulls, columns)?,
            function,
            is_distinct: self.is_distinct,
            order,
        })
    }

    /// A column that is null in the rows which the function leaves out, if there can be any.
    fn counted(&self, skips_nulls: bool, columns: &mut TableColumns) -> Translated<Option<usize>> {
        let Some(mut condition) = self.filter.clone() else {
            let data_type = columns.type_of(&self.value)?;
            let has_own_nulls = (is_scalar(&data_type) && !self.value.is::<Literal>())
                || (is_string(&data_type) && columns.is_key(&self.value));
            return match has_own_nulls {
                _ if !skips_nulls => Ok(None),
                true => Ok(Some(columns.exact_key(&self.value, SortOptions::default())?.column)),
                false => columns.nulls_of(&self.value),
            };
        };
        if skips_nulls {
            condition = Arc::new(BinaryExpr::new(condition, Operator::And, is_not_null(Arc::clone(&self.value))?));
        }
        columns.value(&case(None, vec![(condition, lit(true))], None)?, false).map(Some)
    }
}
