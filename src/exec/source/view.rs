//! Projections and filters, rewritten as expressions over the table below them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, LambdaExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::{FilterExec, batch_filter};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::corrected_scan::CorrectedScanExec;
use super::refusal::{Translated, refuse};

pub type Expr = Arc<dyn PhysicalExpr>;
type Plan = Arc<dyn ExecutionPlan>;

/// Each projection's expressions are written out within the next one's, which may double their size.
const MAX_COMPUTING_PROJECTIONS: usize = 3;

/// The output of some nodes. All its expressions are over the columns of one table.
#[derive(Clone)]
pub struct View {
    pub outputs: Vec<Expr>,
    /// A later one must see only the rows that have passed the earlier ones, since others may make it fail.
    pub conditions: Vec<Expr>,
    computing_projections: usize,
}

impl View {
    /// These columns of a table, and all its rows.
    pub fn of_columns(table: &Schema, columns: impl Iterator<Item = usize>) -> Self {
        let outputs = columns.map(|index| Arc::new(Column::new(table.field(index).name(), index)) as _);
        Self { outputs: outputs.collect(), conditions: Vec::new(), computing_projections: 0 }
    }

    pub fn of_all(table: &Schema) -> Self {
        Self::of_columns(table, 0..table.fields().len())
    }

    /// Goes down from `plan` through the nodes that only project, filter and deal out rows. Returns the node below
    /// those, and them from the lowest up.
    pub fn split(mut plan: &Plan) -> (&Plan, Vec<&Plan>) {
        let mut nodes = Vec::new();
        let computes = |node: &Plan| node.is::<ProjectionExec>() || node.is::<FilterExec>();
        while plan.fetch().is_none() && (computes(plan) || is_exchange(plan) || plan.is::<CorrectedScanExec>()) {
            nodes.push(plan);
            plan = plan.children()[0];
        }
        nodes.reverse();
        (plan, nodes)
    }

    /// The view after `nodes`, which are from [`Self::split`].
    pub fn through(mut self, nodes: &[&Plan]) -> Translated<Self> {
        for node in nodes {
            if let Some(projection) = node.downcast_ref() {
                self.project(projection)?;
            } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
                self.conditions.push(self.resolve(filter.predicate())?);
                self.pick_columns(filter);
            }
        }
        Ok(self)
    }

    pub fn project(&mut self, projection: &ProjectionExec) -> Translated<()> {
        self.computing_projections += usize::from(projection.expr().iter().any(|column| !column.expr.is::<Column>()));
        if self.computing_projections > MAX_COMPUTING_PROJECTIONS {
            return refuse("too many projections compute columns");
        }
        self.outputs = projection.expr().iter().map(|column| self.resolve(&column.expr)).collect::<Translated<_>>()?;
        Ok(())
    }

    /// Applies the filter's projection, but not its condition.
    pub fn pick_columns(&mut self, filter: &FilterExec) {
        if let Some(kept) = filter.projection() {
            self.outputs = kept.iter().map(|&index| Arc::clone(&self.outputs[index])).collect();
        }
    }

    /// `expr`, which is over the view's output, as an expression over the table.
    pub fn resolve(&self, expr: &Expr) -> Translated<Expr> {
        if is_volatile(expr) {
            // It might be evaluated more often than the query says, or less.
            return refuse(format!("{expr} is volatile"));
        }
        if expr.exists(|part| Ok(part.is::<LambdaExpr>()))? {
            // Its parameters are numbered after the columns, which the table has more of.
            return refuse(format!("{expr} has a lambda"));
        }
        let resolved = Arc::clone(expr).transform_up(|part| {
            let output = part.downcast_ref::<Column>().and_then(|column| self.outputs.get(column.index()));
            Ok(output.cloned().map_or(Transformed::no(part), Transformed::yes))
        });
        Ok(resolved.data()?)
    }

    /// The view's rows among a batch of the table. `schema` is that of the outputs.
    pub fn apply(&self, batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let batch = self.conditions.iter().try_fold(batch, |batch, condition| batch_filter(&batch, condition))?;
        let columns = self.outputs.iter().map(|expr| expr.evaluate(&batch)?.into_array_of_size(batch.num_rows()));
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &rows)?)
    }
}

/// Whether the node only moves rows between partitions.
pub fn is_exchange(node: &Plan) -> bool {
    node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>()
}

/// The rows that pass all `conditions`, without nulls. `None` if there are no conditions.
pub fn mask_of(conditions: &[Expr], batch: &RecordBatch) -> Result<Option<BooleanArray>> {
    let mut mask: Option<BooleanArray> = None;
    for condition in conditions {
        let passes = match &mask {
            Some(earlier) => condition.evaluate_selection(batch, earlier)?,
            None => condition.evaluate(batch)?,
        };
        let passes = passes.into_array_of_size(batch.num_rows())?;
        let passes =
            passes.as_boolean_opt().ok_or_else(|| internal_datafusion_err!("{condition} is not a condition"))?;
        let passes = if passes.null_count() > 0 { prep_null_mask_filter(passes) } else { passes.clone() };
        mask = Some(match mask {
            Some(earlier) => BooleanArray::from(earlier.values() & passes.values()),
            None => passes,
        });
    }
    Ok(mask)
}
