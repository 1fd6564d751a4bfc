//! The projections above a sort, cut down to the columns that reach the output.

use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::lit;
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
                // The parameters of a lambda are numbered after the columns.
                if let Some(is_used) = of_input.get_mut(source.index()) {
                    *is_used = true;
                }
            }
        }
        in_use.insert(0, of_input);
    }
    in_use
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
