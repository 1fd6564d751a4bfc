//! Stock subtracts the floats that leave a frame. A NaN then stays for ever, and 1e20 takes all small values with it.
//!
//! This subtracts nothing. It keeps the frame as a queue of two stacks, so each value is added twice, however wide the frame.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};

use super::frame_aggregate::FrameAggregate;

/// `None` unless the function is a sum or an average of all floats.
pub fn accumulator(function: &AggregateUDF, args: &AccumulatorArgs, slides: bool) -> Option<Box<dyn Accumulator>> {
    let is_average = function.inner().is::<Avg>();
    let is_sum = (is_average || function.inner().is::<Sum>()) && !args.is_distinct;
    (is_sum && *args.return_type() == DataType::Float64)
        .then(|| FloatSum { is_average, slides, ..Default::default() }.boxed())
}

#[derive(Debug, Default)]
struct FloatSum {
    is_average: bool,
    /// If not, no value ever leaves, and none is kept.
    slides: bool,
    /// For each of the older values, the sum from it to the last of them. The oldest is on top.
    older_sums: Vec<f64>,
    newer_values: Vec<f64>,
    newer_sum: Compensated,
    count: usize,
}

impl FrameAggregate for FloatSum {
    fn enter(&mut self, rows: &[ArrayRef]) -> Result<()> {
        for value in rows[0].as_primitive::<Float64Type>().iter().flatten() {
            if self.slides {
                self.newer_values.push(value);
            }
            self.newer_sum.add(value);
            self.count += 1;
        }
        Ok(())
    }

    fn leave(&mut self, rows: &[ArrayRef]) -> Result<()> {
        for _ in 0..rows[0].len() - rows[0].null_count() {
            if self.older_sums.is_empty() {
                let mut sum = Compensated::default();
                for value in self.newer_values.drain(..).rev() {
                    sum.add(value);
                    self.older_sums.push(sum.value());
                }
                self.newer_sum = Compensated::default();
            }
            self.older_sums.pop();
            self.count -= 1;
        }
        Ok(())
    }

    fn result(&mut self) -> Result<ScalarValue> {
        let sum = self.older_sums.last().unwrap_or(&0.0) + self.newer_sum.value();
        let result = if self.is_average { sum / self.count as f64 } else { sum };
        Ok((self.count > 0).then_some(result).into())
    }
}

/// A sum with its rounding error, so that a long frame is as accurate as on the device, which adds in a tree.
#[derive(Debug, Default)]
struct Compensated {
    sum: f64,
    error: f64,
}

impl Compensated {
    fn add(&mut self, value: f64) {
        let sum = self.sum + value;
        let added = sum - self.sum;
        self.error += (self.sum - (sum - added)) + (value - added);
        self.sum = sum;
    }

    fn value(&self) -> f64 {
        // The error of an infinite sum is NaN.
        if self.error.is_finite() { self.sum + self.error } else { self.sum }
    }
}
