//! An operator's input, seen as expressions and conditions over a table that is kept on the GPU.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, prep_null_mask_filter};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, LambdaExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use crate::exec::snapshot::{Snapshot, SnapshotSource};
use crate::table::{InputSize, SizeEstimator};

pub type Expr = Arc<dyn PhysicalExpr>;

/// The conditions are tried on so many stretches of rows, spread over the table...
const SAMPLES: usize = 32;
/// ...each of this length.
const SAMPLE_ROWS: usize = 256;

/// All expressions are over the columns of the snapshot.
#[derive(Clone)]
pub struct View {
    pub(super) snapshot: Arc<Snapshot>,
    outputs: Vec<Expr>,
    /// A later one must see only the rows that have passed the earlier ones, since others may make it fail.
    pub(super) conditions: Vec<Expr>,
}

/// What a sample says of the input.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    /// As if every row passed the conditions.
    pub whole: InputSize,
    pub passing: InputSize,
}

impl View {
    /// The rows of all partitions of `plan`. `None` unless it only projects, filters and deals out those of a `GpuTable`.
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        if let Some(SnapshotSource { snapshot, columns, .. }) = SnapshotSource::of(plan.as_ref()) {
            let outputs =
                columns.iter().map(|&index| Arc::new(Column::new(snapshot.schema.field(index).name(), index)) as _);
            return snapshot.is_kept_on_gpu().then(|| Self {
                snapshot: Arc::clone(snapshot),
                outputs: outputs.collect(),
                conditions: Vec::new(),
            });
        }
        let only_moves_rows = plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>();
        if !(only_moves_rows || plan.is::<ProjectionExec>() || plan.is::<FilterExec>()) || plan.fetch().is_some() {
            return None;
        }
        let mut view = Self::of(plan.children()[0])?;
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            view.outputs = projection.expr().iter().map(|output| view.resolve(&output.expr)).collect::<Option<_>>()?;
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            view.conditions.push(view.resolve(filter.predicate())?);
            if let Some(kept) = filter.projection() {
                view.outputs = kept.iter().map(|&index| view.outputs.get(index).cloned()).collect::<Option<_>>()?;
            }
        }
        Some(view)
    }

    /// `expr`, which is over the view's output, as an expression over the snapshot.
    pub(super) fn resolve(&self, expr: &Expr) -> Option<Expr> {
        // The first might be evaluated more often than the query says. The parameters of the second are numbered after the columns.
        if is_volatile(expr) || expr.exists(|part| Ok(part.is::<LambdaExpr>())).ok()? {
            return None;
        }
        let resolved = Arc::clone(expr).transform_up(|part| {
            let output = part.downcast_ref::<Column>().and_then(|column| self.outputs.get(column.index()));
            Ok(output.cloned().map_or(Transformed::no(part), Transformed::yes))
        });
        resolved.data().ok()
    }

    pub fn has_conditions(&self) -> bool {
        !self.conditions.is_empty()
    }

    /// `None` if no row of the sample passes, or an expression fails on it.
    pub fn estimate(&self, mut estimator: SizeEstimator) -> Option<Estimate> {
        let Snapshot { batches, row_starts, .. } = self.snapshot.as_ref();
        let rows = self.snapshot.rows();
        let samples = if self.has_conditions() { rows.div_ceil(SAMPLE_ROWS).min(SAMPLES) } else { rows.min(1) };
        let (mut tried, mut passed, mut measured) = (0, 0, None);
        for row in (0..samples).map(|sample| rows / samples * sample) {
            let index = row_starts.partition_point(|&start| start <= row) - 1;
            let sample = batches[index].slice(row - row_starts[index], SAMPLE_ROWS.min(row_starts[index + 1] - row));
            let mask = mask_of(&self.conditions, &sample).ok()?;
            let count = mask.as_ref().map_or(sample.num_rows(), BooleanArray::true_count);
            (tried, passed) = (tried + sample.num_rows(), passed + count);
            if count > 0 && measured.is_none() {
                let sample = mask.map_or(Ok(sample.clone()), |mask| filter_record_batch(&sample, &mask)).ok()?;
                let columns = self.outputs.iter().map(|output| output.evaluate(&sample)?.into_array_of_size(count));
                measured = Some(estimator.measure(&columns.collect::<Result<Vec<_>>>().ok()?, count));
            }
        }
        let whole = measured.map(|size| InputSize { rows, ..size.scaled(rows as f64 / size.rows as f64) })?;
        Some(Estimate { whole, passing: whole.scaled(passed as f64 / tried as f64) })
    }
}

/// The rows that pass all `conditions`, without nulls. `None` if there are no conditions.
pub fn mask_of(conditions: &[Expr], batch: &RecordBatch) -> Result<Option<BooleanArray>> {
    conditions.iter().try_fold(None, |earlier: Option<BooleanArray>, condition| {
        let passes = earlier
            .as_ref()
            .map_or_else(|| condition.evaluate(batch), |earlier| condition.evaluate_selection(batch, earlier));
        let passes = passes?.into_array_of_size(batch.num_rows())?;
        let passes =
            passes.as_boolean_opt().ok_or_else(|| internal_datafusion_err!("{condition} is not a condition"))?;
        let passes = if passes.null_count() > 0 { prep_null_mask_filter(passes) } else { passes.clone() };
        Ok(Some(match earlier {
            Some(earlier) => BooleanArray::from(earlier.values() & passes.values()),
            None => passes,
        }))
    })
}
