//! The optimizer rule.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::aggregates::AggregatePlanner;
use super::sinks::replace_sinks;
use super::sorts::{Reach, replace_sorts};
use super::translate::Chain;
use super::windows::WindowPlanner;
use crate::corrections::{correct_functions, distrust_float_bounds};
use crate::exec::{CorrectedScanExec, CorrectedWindowExec};
use crate::options::GpuSortOptions;

type Plan = Arc<dyn ExecutionPlan>;

/// Puts a [`GpuWindowExec`](crate::GpuWindowExec) in place of each window that the GPU can compute, a
/// [`GpuAggregateExec`](crate::GpuAggregateExec) in place of each such ordered aggregate, and a
/// [`GpuSortExec`](crate::GpuSortExec) in place of each other sort that it can run. A sink that writes their
/// result or any sorted rows as Parquet becomes a [`GpuParquetSinkExec`](crate::GpuParquetSinkExec).
///
/// The merge of an `ORDER BY`, the sorts of its partitions and any projection between them become
/// one node, with the projection above them if that drops columns. So do windows with the sorts and repartitions
/// below them. The rule must run after DataFusion's own, which find sorts by their type;
/// [`with_gpu_sort`](crate::GpuSortSessionExt::with_gpu_sort) registers it there. Why a sort or a window was
/// left alone is logged at the debug level.
///
/// By itself it brings no logical corrections, functions or options, so prefer `with_gpu_sort`.
///
/// ```
/// use std::sync::Arc;
///
/// use datafusion::execution::SessionStateBuilder;
/// use datafusion_gpu_sort::GpuSortRule;
///
/// let builder = SessionStateBuilder::new().with_default_features();
/// let state = builder.with_physical_optimizer_rule(Arc::new(GpuSortRule::new())).build();
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct GpuSortRule;

impl GpuSortRule {
    /// The rule has no settings of its own: it reads [`GpuSortOptions`] from the session.
    pub fn new() -> Self {
        Self
    }
}

impl PhysicalOptimizerRule for GpuSortRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let options = GpuSortOptions::of(config);
        let plan = correct_scans(plan, &options)?;
        let rewritten = replace_windows(replace_aggregates(Arc::clone(&plan), &options, false)?, &options, false)?;
        let rewritten = replace_sorts(rewritten, &options, Reach::WholeOrderBy)?;
        let rewritten = replace_sinks(rewritten, &options, None)?;
        // The new nodes give all that their parents require, so small queries are spared the check. Debug builds make sure.
        if cfg!(debug_assertions) && !Arc::ptr_eq(&rewritten, &plan) {
            return SanityCheckPlan::new().optimize(rewritten, config);
        }
        Ok(rewritten)
    }

    fn name(&self) -> &str {
        "GpuSortRule"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// For a cluster's stages, whose plans must keep their shape.
#[cfg(feature = "ballista")]
pub fn replace_one_for_one(plan: Plan, config: &ConfigOptions, job: crate::exec::JobId) -> Result<Plan> {
    let options = GpuSortOptions::of(config);
    let plan = replace_aggregates(correct_scans(plan, &options)?, &options, true)?;
    replace_sinks(
        replace_sorts(replace_windows(plan, &options, true)?, &options, Reach::SortOnly)?,
        &options,
        Some(job),
    )
}

fn correct_scans(plan: Plan, options: &GpuSortOptions) -> Result<Plan> {
    if options.enabled { CorrectedScanExec::add_to(distrust_float_bounds(plan)?) } else { Ok(plan) }
}

fn replace_aggregates(plan: Plan, options: &GpuSortOptions, one_for_one: bool) -> Result<Plan> {
    if !(options.enabled && plan.exists(|node| Ok(node.is::<AggregateExec>()))?) {
        return Ok(plan);
    }
    let plan = correct_functions(plan)?;
    match options.aggregates {
        true => AggregatePlanner { options, one_for_one }.replace_aggregates(plan),
        false => Ok(plan),
    }
}

fn replace_windows(plan: Plan, options: &GpuSortOptions, one_for_one: bool) -> Result<Plan> {
    if !(options.enabled && plan.exists(|node| Ok(Chain::is_worth_a_chain(node.as_ref())))?) {
        return Ok(plan);
    }
    let plan = plan.transform_up(|node| Ok(Transformed::yes(CorrectedWindowExec::around(node))))?.data;
    match options.windows {
        true => WindowPlanner { options, one_for_one }.replace_windows(plan),
        false => Ok(plan),
    }
}
