//! A physical window shows its `FILTER` to nobody, and `datafusion-proto` drops it. So the filter moves into the arguments.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::median::Median;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::percentile_cont::PercentileCont;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{AggregateUDF, LogicalPlan, WindowFunctionDefinition, when};
use datafusion::optimizer::AnalyzerRule;

use super::logical::rewrite_window_functions;
use super::window_aggregate::CorrectedAggregate;
use crate::options::GpuSortOptions;

/// `sum(x) FILTER (WHERE c)` becomes `sum(CASE WHEN c THEN x END)`, which the device computes. An aggregate that may not
/// skip nulls gets the condition as a last argument.
#[derive(Debug)]
pub struct MoveFiltersToArguments {
    /// A plan that will be sent needs this also while the plugin is switched off.
    pub is_plan_sent: bool,
}

impl AnalyzerRule for MoveFiltersToArguments {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !(self.is_plan_sent || GpuSortOptions::of(config).enabled) {
            return Ok(plan);
        }
        rewrite_window_functions(plan, |window, _| {
            let WindowFunctionDefinition::AggregateUDF(function) = &mut window.fun else { return Ok(()) };
            let Some(condition) = window.params.filter.take() else { return Ok(()) };
            match &mut window.params.args[..] {
                [value, ..] if skips_nulls(function) => *value = when(*condition, value.clone()).end()?,
                _ => {
                    *function = Arc::new(CorrectedAggregate::filtered(AggregateUDF::clone(function)));
                    window.params.args.push(*condition);
                }
            }
            Ok(())
        })
    }

    fn name(&self) -> &str {
        "GpuWindowFilterRule"
    }
}

fn skips_nulls(function: &AggregateUDF) -> bool {
    let kind = function.inner();
    let is_total = kind.is::<Count>() || kind.is::<Sum>() || kind.is::<Avg>();
    is_total || kind.is::<Min>() || kind.is::<Max>() || kind.is::<Median>() || kind.is::<PercentileCont>()
}
