//! Stock's streaming `lead` with `IGNORE NULLS` loses its place at a gap of nulls: <https://github.com/apache/datafusion/issues/25471>.
//!
//! It waits for the partition's end anyway, so its right code for a whole partition can serve.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::PartitionEvaluator;

#[derive(Debug)]
pub struct WholePartition {
    stock: Box<dyn PartitionEvaluator>,
    results: Option<ArrayRef>,
}

impl WholePartition {
    pub fn new(stock: Box<dyn PartitionEvaluator>) -> Self {
        Self { stock, results: None }
    }
}

impl PartitionEvaluator for WholePartition {
    // A range that reaches the last row makes the window wait for more.
    fn get_range(&self, row: usize, rows: usize) -> Result<Range<usize>> {
        Ok(row..rows)
    }

    fn evaluate(&mut self, values: &[ArrayRef], rest: &Range<usize>) -> Result<ScalarValue> {
        let results = match &self.results {
            Some(results) => results,
            None => self.results.insert(self.stock.evaluate_all(values, rest.end)?),
        };
        ScalarValue::try_from_array(results, rest.start)
    }

    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.stock.evaluate_all(values, rows)
    }

    fn supports_bounded_execution(&self) -> bool {
        true
    }
}
