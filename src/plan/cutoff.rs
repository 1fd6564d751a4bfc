//! Rules out rows that cannot be among the first of a limit, before they cross the link.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, is_null, lit};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use parking_lot::RwLock;

use super::stock::StockSort;

/// The first key of the last row that the limit admits so far. Rows that come after it are out.
/// Rows that equal it stay, because later keys may put them first.
pub struct Cutoff {
    stock: StockSort,
    /// An array of one value.
    value: RwLock<Option<ArrayRef>>,
}

impl Cutoff {
    /// `None` without a limit, or for a first key that Arrow's comparison kernels do not take.
    pub fn new(stock: &StockSort) -> Result<Option<Arc<Self>>> {
        let key_type = stock.keys()[0].expr.data_type(&stock.input().schema())?;
        let is_comparable =
            |data_type: &DataType| data_type.is_primitive() || data_type.is_string() || data_type.is_binary();
        let applies = stock.fetch().is_some()
            && match &key_type {
                DataType::Dictionary(_, values) => is_comparable(values),
                other => is_comparable(other),
            };
        Ok(applies.then(|| Arc::new(Self { stock: stock.clone(), value: RwLock::default() })))
    }

    fn key(&self) -> &PhysicalSortExpr {
        &self.stock.keys()[0]
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.key().expr.evaluate(batch)?.into_array_of_size(batch.num_rows())
    }

    /// `sorted` ends in the last row that the limit admits.
    pub fn tighten(&self, sorted: &RecordBatch) -> Result<()> {
        let value = self.evaluate(&sorted.slice(sorted.num_rows() - 1, 1))?;
        self.tell_scans(&value)?;
        *self.value.write() = Some(value);
        Ok(())
    }

    /// Scans prune by the filter that stock's TopK would have kept up to date.
    fn tell_scans(&self, value: &ArrayRef) -> Result<()> {
        // SQL compares floats unlike a sort does, and one partition's cutoff is not another's.
        let is_shared = self.stock.top().output_partitioning().partition_count() > 1;
        if !(value.data_type().is_primitive() || value.data_type().is_string())
            || value.data_type().is_floating()
            || value.is_null(0)
            || is_shared
        {
            return Ok(());
        }
        let PhysicalSortExpr { expr, options } = self.key();
        let operator = if options.descending { Operator::GtEq } else { Operator::LtEq };
        let mut admits = BinaryExpr::new(Arc::clone(expr), operator, lit(ScalarValue::try_from_array(value, 0)?));
        if options.nulls_first {
            admits = BinaryExpr::new(is_null(Arc::clone(expr))?, Operator::Or, Arc::new(admits));
        }
        let filters = self.stock.sort.dynamic_expressions_produced();
        let filter = filters.iter().find_map(|filter| filter.downcast_ref::<DynamicFilterPhysicalExpr>());
        filter.map_or(Ok(()), |filter| filter.update(Arc::new(admits)))
    }

    pub fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(value) = self.value.read().clone() else { return Ok(batch) };
        let options = self.key().options;
        let cutoff_is_null = value.logical_null_count() > 0;
        if cutoff_is_null && !options.nulls_first {
            return Ok(batch);
        }

        let keys = self.evaluate(&batch)?;
        let within = match (cutoff_is_null, options.descending) {
            (true, _) => BooleanBuffer::new_unset(keys.len()),
            (false, true) => gt_eq(&keys, &Scalar::new(value))?.into_parts().0,
            (false, false) => lt_eq(&keys, &Scalar::new(value))?.into_parts().0,
        };
        let admitted = match keys.logical_nulls() {
            Some(nulls) if options.nulls_first => &within | &!nulls.inner(),
            Some(nulls) => &within & nulls.inner(),
            None => within,
        };
        Ok(filter_record_batch(&batch, &BooleanArray::new(admitted, None))?)
    }
}
