//! One of DataFusion's aggregates, or a user's, as a window computes it.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

use super::{float_sums, integer_sums, moments, quantile_frames};

/// A function that takes its filter as an argument has another name, so that no plan is decoded without the filter.
const FILTERED: &str = "filtered_";

/// It has corrected accumulators wherever stock's need them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CorrectedAggregate {
    stock: AggregateUDF,
    /// Whether a last argument says which rows count.
    has_filter: bool,
    name: String,
    signature: Signature,
}

impl CorrectedAggregate {
    pub fn of(stock: AggregateUDF) -> AggregateUDF {
        Self { name: stock.name().into(), signature: stock.signature().clone(), has_filter: false, stock }.into()
    }

    /// The arguments must have been coerced.
    pub fn filtered(stock: AggregateUDF) -> AggregateUDF {
        let signature = Signature::variadic_any(stock.signature().volatility);
        Self { name: format!("{FILTERED}{}", stock.name()), signature, has_filter: true, stock }.into()
    }

    fn without_filter<'a, T>(&self, arguments: &'a [T]) -> &'a [T] {
        &arguments[..arguments.len().saturating_sub(self.has_filter.into())]
    }

    fn create(&self, args: AccumulatorArgs, slides: bool) -> Result<Box<dyn Accumulator>> {
        let exprs = self.without_filter(args.exprs);
        let args = AccumulatorArgs { exprs, expr_fields: self.without_filter(args.expr_fields), ..args };
        if slides && args.is_distinct {
            // What stock refuses stays refused, so that a query does not come to depend on the plugin.
            self.stock.create_sliding_accumulator(args.clone())?;
        }
        let corrected = integer_sums::accumulator(&self.stock, &args)
            .or_else(|| float_sums::accumulator(&self.stock, &args, slides))
            .or_else(|| quantile_frames::accumulator(&self.stock, &args));
        let accumulator = match corrected {
            Some(corrected) => corrected,
            None if slides => moments::sliding_accumulator(&self.stock, args)?,
            None => self.stock.accumulator(args)?,
        };
        Ok(if self.has_filter { Box::new(Filtering(accumulator)) } else { accumulator })
    }
}

/// The aggregate of a plan that was sent, if this crate has defined it, or has given it another name.
#[cfg(any(feature = "proto", feature = "ballista"))]
pub fn aggregate_by_name(name: &str) -> Option<std::sync::Arc<AggregateUDF>> {
    let mut functions = datafusion::functions_aggregate::all_default_aggregate_functions();
    functions.extend(crate::functions::OrderedSet::all());
    functions.extend(super::aggregates::SelfSorting::all().map(Into::into));
    let named = |name: &str| functions.iter().find(|function| function.name() == name);
    match name.strip_prefix(FILTERED) {
        Some(name) => Some(CorrectedAggregate::filtered(AggregateUDF::clone(named(name)?)).into()),
        None => named(name).cloned(),
    }
}

impl AggregateUDFImpl for CorrectedAggregate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(self.without_filter(types))
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.stock.return_field(self.without_filter(fields))
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.stock.coerce_types(types)
    }

    fn is_nullable(&self) -> bool {
        self.stock.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.stock.default_value(data_type)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.create(args, false)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.create(args, true)
    }
}

#[derive(Debug)]
struct Filtering(Box<dyn Accumulator>);

fn rows_that_pass(arguments: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let Some((passes, values)) = arguments.split_last() else { return internal_err!("an aggregate lacks its filter") };
    let passes = as_boolean_array(passes)?;
    values.iter().map(|values| Ok(filter(values, passes)?)).collect()
}

impl Accumulator for Filtering {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&rows_that_pass(arguments)?)
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(&rows_that_pass(arguments)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }
}
