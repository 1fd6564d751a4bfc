//! Rules out rows that cannot be among the first of a limit, before they are kept or even scanned.
//!
//! The readers select the limit's last key as soon as they have that many rows. Under a large limit this ends when
//! the GPU is chosen, whose radix select finds the key faster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use datafusion::arrow::compute::{filter, filter_record_batch, take};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, is_null, lit};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use parking_lot::RwLock;

use super::selection::CutoffSelection;
use crate::exec::source::request::Limit;

/// Under a larger limit, the GPU finds a cutoff after not many more rows than the host, and much faster.
const MAX_LIMIT_FOR_THE_HOST: usize = 128 << 10;

/// The first key of the last row that the limit admits so far. Rows that come after it are out.
/// Rows that equal it stay, because later keys may put them first.
pub struct Cutoff {
    key: PhysicalSortExpr,
    key_type: DataType,
    limit: usize,
    /// The filter that stock's TopK would have kept up to date, if scans may prune by this cutoff.
    scan_filter: Option<Arc<dyn PhysicalExpr>>,
    /// An array of one value.
    value: RwLock<Option<ArrayRef>>,
    selection: CutoffSelection,
    selects_on_host: AtomicBool,
}

impl Cutoff {
    /// `None` for a limit of 0, or for a first key that Arrow's comparison kernels do not take.
    pub fn new(limit: &Limit, input: &Schema) -> Result<Option<Arc<Self>>> {
        let Limit { rows: limit @ 1.., first_key: key, scan_filter } = limit.clone() else { return Ok(None) };
        let key_type = key.expr.data_type(input)?;
        let value_type = if let DataType::Dictionary(_, values) = &key_type { values } else { &key_type };
        let is_comparable = value_type.is_primitive() || value_type.is_string() || value_type.is_binary();
        // Values of no bytes all tie.
        if !is_comparable || *value_type == DataType::FixedSizeBinary(0) {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self {
            // SQL compares floats unlike a sort does.
            scan_filter: scan_filter.filter(|_| !value_type.is_floating()),
            selection: CutoffSelection::new(limit, value_type.clone(), key.options)?,
            selects_on_host: AtomicBool::new(true),
            value: RwLock::default(),
            key,
            key_type,
            limit,
        })))
    }

    /// Drops the rows that are out, and learns from the others.
    pub fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let value = self.value.read().clone();
        let selects = self.selects_on_host.load(Relaxed);
        if value.is_none() && !selects {
            return Ok(batch);
        }
        let keys = self.evaluate(&batch)?;
        let admitted = value.map(|value| self.admits(&keys, value)).transpose()?;
        let batch = admitted.as_ref().map_or(Ok(batch.clone()), |admitted| filter_record_batch(&batch, admitted))?;
        if selects && batch.num_rows() > 0 {
            let keys = admitted.map_or(Ok(Arc::clone(&keys)), |admitted| filter(&keys, &admitted))?;
            if let Some(tighter) = self.selection.offer(decoded(keys)?)? {
                self.set(tighter)?;
            }
        }
        Ok(batch)
    }

    /// From now on the GPU sorts the rows, and tells the cutoff through [`Self::tighten`].
    pub fn gpu_was_chosen(&self) {
        self.selects_on_host.store(self.limit <= MAX_LIMIT_FOR_THE_HOST, Relaxed);
    }

    /// `sorted` ends in the last row that the limit admits.
    pub fn tighten(&self, sorted: &RecordBatch) -> Result<()> {
        self.set(decoded(self.evaluate(&sorted.slice(sorted.num_rows() - 1, 1))?)?)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.key.expr.evaluate(batch)?.into_array_of_size(batch.num_rows())
    }

    fn set(&self, value: ArrayRef) -> Result<()> {
        *self.value.write() = Some(Arc::clone(&value));
        let scan_filter = self.scan_filter.as_ref().and_then(|it| it.downcast_ref::<DynamicFilterPhysicalExpr>());
        let Some(scan_filter) = scan_filter.filter(|_| value.is_valid(0)) else { return Ok(()) };
        let PhysicalSortExpr { expr, options } = &self.key;
        let mut bound = ScalarValue::try_from_array(&value, 0)?;
        if let DataType::Dictionary(index_type, _) = &self.key_type {
            bound = ScalarValue::Dictionary(index_type.clone(), Box::new(bound));
        }
        let operator = if options.descending { Operator::GtEq } else { Operator::LtEq };
        let mut admits = BinaryExpr::new(Arc::clone(expr), operator, lit(bound));
        if options.nulls_first {
            admits = BinaryExpr::new(is_null(Arc::clone(expr))?, Operator::Or, Arc::new(admits));
        }
        scan_filter.update(Arc::new(admits))
    }

    fn admits(&self, keys: &ArrayRef, cutoff: ArrayRef) -> Result<BooleanArray> {
        let options = self.key.options;
        let values_within = match (cutoff.is_null(0), options.descending) {
            (true, _) if options.nulls_first => BooleanBuffer::new_unset(keys.len()),
            (true, _) => return Ok(BooleanArray::new(BooleanBuffer::new_set(keys.len()), None)),
            (false, true) => gt_eq(keys, &Scalar::new(cutoff))?.into_parts().0,
            (false, false) => lt_eq(keys, &Scalar::new(cutoff))?.into_parts().0,
        };
        let admitted = match keys.logical_nulls() {
            Some(nulls) if options.nulls_first => &values_within | &!nulls.inner(),
            Some(nulls) => &values_within & nulls.inner(),
            None => values_within,
        };
        Ok(BooleanArray::new(admitted, None))
    }
}

/// A dictionary array as an array of its values.
fn decoded(keys: ArrayRef) -> Result<ArrayRef> {
    match keys.as_any_dictionary_opt() {
        Some(dictionary) => Ok(take(dictionary.values(), dictionary.keys(), None)?),
        None => Ok(keys),
    }
}
