//! The walk that the corrections of a logical plan share.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Window};

/// Lets `rewrite` change each window function of a plan. It also gets the function's node as it was. Columns keep their names.
pub fn rewrite_window_functions(
    plan: LogicalPlan,
    rewrite: impl Fn(&mut WindowFunction, &Window) -> Result<()>,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
        let window = window.clone();
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            let rewritten = expr.transform_up(|mut part| {
                let Expr::WindowFunction(function) = &mut part else { return Ok(Transformed::no(part)) };
                rewrite(function, &window)?;
                Ok(Transformed::yes(part))
            });
            Ok(rewritten?.update_data(|expr| name.restore(expr)))
        })
    });
    rewritten.data()
}

/// The expressions of `PARTITION BY` and `ORDER BY`.
pub fn keys_of(function: &mut WindowFunction) -> impl Iterator<Item = &mut Expr> {
    let params = &mut function.params;
    params.partition_by.iter_mut().chain(params.order_by.iter_mut().map(|key| &mut key.expr))
}

pub fn input_schema(node: &Window) -> &DFSchema {
    node.input.schema()
}
