//! The projections above a sort, cut down to the columns that reach the output.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs, Projector};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

/// For each of a chain of projections, from the lowest up: which columns of its input the top one depends on.
pub fn columns_in_use<'a>(chain: impl DoubleEndedIterator<Item = &'a ProjectionExec>) -> Vec<Vec<bool>> {
    let mut in_use: Vec<Vec<bool>> = Vec::new();
    for projection in chain.rev() {
        let mut of_input = vec![false; projection.input().schema().fields().len()];
        let is_used_above = |index: usize| in_use.first().is_none_or(|above| above[index]);
        for (_, column) in projection.expr().iter().enumerate().filter(|(index, _)| is_used_above(*index)) {
            for source in collect_columns(&column.expr) {
                of_input.get_mut(source.index()).into_iter().for_each(|is_used| *is_used = true);
            }
        }
        in_use.insert(0, of_input);
    }
    in_use
}

/// For each column at the top of a chain of projections, the one of `input` that it is. `None` if any is computed.
pub fn picked_columns<'a>(input: &Schema, chain: impl Iterator<Item = &'a ProjectionExec>) -> Option<Vec<usize>> {
    let all = (0..input.fields().len()).map(Some).collect();
    let top = chain.fold(all, |below: Vec<Option<usize>>, projection| {
        projection.expr().iter().map(|column| *below.get(column.expr.downcast_ref::<Column>()?.index())?).collect()
    });
    top.into_iter().collect()
}

/// Evaluates `projection`, with a placeholder for each column that `is_used` leaves out.
pub fn projector(projection: &ProjectionExec, is_used: Option<&Vec<bool>>) -> Result<Projector> {
    let columns = projection.expr().iter().enumerate().map(|(index, column)| match is_used {
        Some(is_used) if !is_used[index] => ProjectionExpr::new(lit(ScalarValue::Null), column.alias.clone()),
        _ => column.clone(),
    });
    ProjectionExprs::new(columns)
        .make_projector_with_schema_metadata(&projection.input().schema(), &projection.schema())
}

pub fn project(projectors: &[Projector], batch: RecordBatch) -> Result<RecordBatch> {
    projectors.iter().try_fold(batch, |batch, projector| projector.project_batch(&batch))
}
