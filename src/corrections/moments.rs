//! Stock's sliding variances, correlations and regressions subtract what leaves the frame, as its sums do.
//!
//! They start afresh here once the largest value that they have seen dwarfs all that are left.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::correlation::Correlation;
use datafusion::functions_aggregate::covariance::{CovariancePopulation, CovarianceSample};
use datafusion::functions_aggregate::regr::Regr;
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};

use super::frame_aggregate::FrameAggregate;

/// A value that is this many times as large as the others costs their squares six of sixteen digits.
const DWARFS: f64 = 1024.0;

/// Stock's own, unless the function is one of those.
pub fn sliding_accumulator(function: &AggregateUDF, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
    let kind = function.inner();
    let is_of_one =
        kind.is::<VarianceSample>() || kind.is::<VariancePopulation>() || kind.is::<Stddev>() || kind.is::<StddevPop>();
    let is_of_two = kind.is::<CovarianceSample>()
        || kind.is::<CovariancePopulation>()
        || kind.is::<Correlation>()
        || kind.is::<Regr>();
    let takes_floats = args.expr_fields.iter().all(|field| *field.data_type() == DataType::Float64);
    let stock = function.create_sliding_accumulator(args.clone())?;
    if !((is_of_one || is_of_two) && takes_floats && !args.is_distinct) {
        return Ok(stock);
    }
    let arguments = args.expr_fields.iter().map(|_| Argument::default()).collect();
    let fields = args.expr_fields.to_vec();
    Ok(Restarting { stock, arguments, function: function.clone(), fields, result: args.return_field }.boxed())
}

#[derive(Debug)]
struct Restarting {
    stock: Box<dyn Accumulator>,
    arguments: Vec<Argument>,
    function: AggregateUDF,
    fields: Vec<FieldRef>,
    result: FieldRef,
}

#[derive(Debug, Default)]
struct Argument {
    /// Those in the frame.
    values: VecDeque<f64>,
    /// The largest magnitude since the last start. A NaN counts as infinite.
    peak: f64,
    /// After so many more values have left, the peak dwarfs all others.
    until_dwarfed: usize,
}

impl Argument {
    fn push(&mut self, value: f64) {
        let magnitude = if value.is_nan() { f64::INFINITY } else { value.abs() };
        self.values.push_back(value);
        self.peak = self.peak.max(magnitude);
        if magnitude >= self.peak / DWARFS {
            self.until_dwarfed = self.values.len();
        }
    }

    fn pop(&mut self) {
        self.values.pop_front();
        self.until_dwarfed = self.until_dwarfed.saturating_sub(1);
    }
}

/// These functions skip a row in which any argument is null.
fn complete_rows(rows: &[ArrayRef]) -> impl Iterator<Item = usize> {
    (0..rows[0].len()).filter(|&row| rows.iter().all(|argument| argument.is_valid(row)))
}

impl Restarting {
    fn restart(&mut self) -> Result<()> {
        self.stock = self.function.create_sliding_accumulator(AccumulatorArgs {
            return_field: Arc::clone(&self.result),
            schema: &Schema::empty(),
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &[],
            expr_fields: &self.fields,
        })?;
        let frame =
            self.arguments.iter_mut().map(|argument| Float64Array::from_iter_values(std::mem::take(argument).values));
        let frame: Vec<_> = frame.map(|values| Arc::new(values) as ArrayRef).collect();
        self.enter(&frame)
    }
}

impl FrameAggregate for Restarting {
    fn enter(&mut self, rows: &[ArrayRef]) -> Result<()> {
        for (argument, values) in self.arguments.iter_mut().zip(rows) {
            let values = values.as_primitive::<Float64Type>();
            complete_rows(rows).for_each(|row| argument.push(values.value(row)));
        }
        self.stock.update_batch(rows)
    }

    fn leave(&mut self, rows: &[ArrayRef]) -> Result<()> {
        complete_rows(rows).for_each(|_| self.arguments.iter_mut().for_each(Argument::pop));
        self.stock.retract_batch(rows)?;
        match self.arguments.iter().any(|argument| argument.until_dwarfed == 0 && argument.peak > 0.0) {
            true => self.restart(),
            false => Ok(()),
        }
    }

    fn result(&mut self) -> Result<ScalarValue> {
        self.stock.evaluate()
    }
}
