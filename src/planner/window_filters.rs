//! The analyzer rule that lets the device see a window's `FILTER`.

use std::any::Any;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFunctionDefinition, when};
use datafusion::optimizer::AnalyzerRule;

use crate::options::GpuSortOptions;

/// Turns `sum(x) FILTER (WHERE c) OVER w` into `sum(CASE WHEN c THEN x END) OVER w`, for the aggregates that skip nulls.
///
/// A physical window does not show its filter to anyone, and `datafusion-proto` drops it.
#[derive(Debug)]
pub struct InlineWindowFilters;

impl AnalyzerRule for InlineWindowFilters {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let options = GpuSortOptions::of(config);
        if !(options.enabled && options.windows) {
            return Ok(plan);
        }
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let has_filter = |expr: &Expr| expr.exists(|part| Ok(can_inline(part))).unwrap_or(false);
            if !matches!(&node, LogicalPlan::Window(window) if window.window_expr.iter().any(has_filter)) {
                return Ok(Transformed::no(node));
            }
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(inline)?.update_data(|expr| name.restore(expr)))
            })
        });
        rewritten.data()
    }

    fn name(&self) -> &str {
        "GpuWindowFilterRule"
    }
}

fn can_inline(expr: &Expr) -> bool {
    let Expr::WindowFunction(window) = expr else { return false };
    let WindowFunctionDefinition::AggregateUDF(function) = &window.fun else { return false };
    let kind: &dyn Any = function.inner().as_ref();
    let skips_nulls =
        kind.is::<Count>() || kind.is::<Sum>() || kind.is::<Avg>() || kind.is::<Min>() || kind.is::<Max>();
    skips_nulls && window.params.filter.is_some() && window.params.args.len() == 1
}

fn inline(mut expr: Expr) -> Result<Transformed<Expr>> {
    if can_inline(&expr)
        && let Expr::WindowFunction(window) = &mut expr
        && let Some((filter, value)) = window.params.filter.take().zip(window.params.args.pop())
    {
        window.params.args.push(when(*filter, value).end()?);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
