//! The optimizer rule.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::eligibility::reason_to_keep_sort;
use crate::exec::{GpuSortExec, StockSort};
use crate::options::GpuSortOptions;

type Plan = Arc<dyn ExecutionPlan>;

/// Puts a [`GpuSortExec`] in place of each sort that the GPU can run.
///
/// The merge of an `ORDER BY`, the sorts of its partitions and any projection between them become
/// one node, with the projection above them if that drops columns. The rule must run after DataFusion's own, which find sorts by their type;
/// [`with_gpu_sort`](crate::GpuSortSessionExt::with_gpu_sort) registers it there. Why a sort was
/// left alone is logged at the debug level.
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
        replace_sorts(plan, config, Reach::WholeOrderBy)
    }

    fn name(&self) -> &str {
        "GpuSortRule"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// How many stock nodes one of ours may replace.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The sorts, their merge and the projections around it.
    WholeOrderBy,
    /// One `SortExec`, so that the plan keeps its shape.
    #[cfg_attr(not(feature = "ballista"), expect(dead_code, reason = "only a cluster's stages need it"))]
    SortOnly,
}

pub fn replace_sorts(plan: Plan, config: &ConfigOptions, reach: Reach) -> Result<Plan> {
    let options = GpuSortOptions::of(config);
    let rewritten = plan.transform_down(|node| {
        let replacement = match split_at_offset(&node)?.filter(|_| reach == Reach::WholeOrderBy) {
            Some((offset, projected)) => replacement_of(&projected, &options, reach)?
                .map(|sort| Arc::new(GlobalLimitExec::new(sort, offset.skip(), offset.fetch())) as Plan),
            None => replacement_of(&node, &options, reach)?,
        };
        Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
    })?;
    // The new nodes have the very properties of the old, so no requirement can break, and small
    // queries are spared the check. Debug builds make sure, of whole plans.
    if cfg!(debug_assertions) && rewritten.transformed && reach == Reach::WholeOrderBy {
        return SanityCheckPlan::new().optimize(rewritten.data, config);
    }
    Ok(rewritten.data)
}

fn replacement_of(node: &Plan, options: &GpuSortOptions, reach: Reach) -> Result<Option<Plan>> {
    let is_within_reach = |stock: &StockSort| match reach {
        Reach::SortOnly => stock.is_sort_alone(),
        Reach::WholeOrderBy => stock.final_projection.is_none() || stock.drops_columns(),
    };
    let Some(stock) = StockSort::recognize(node).filter(is_within_reach) else { return Ok(None) };
    let reason = match options.enabled {
        true => reason_to_keep_sort(&stock, options)?,
        false => Some("gpu_sort.enabled is false".into()),
    };
    let Some(reason) = reason else { return Ok(Some(Arc::new(GpuSortExec::new(stock, reason_to_keep_sort)))) };
    // The walk goes on down to the `SortExec`, so each sort is reported once.
    if stock.is_sort_alone() {
        log::debug!("the sort by [{}] stays on the CPU: {reason}", stock.sort.expr());
    }
    Ok(None)
}

/// An `OFFSET` stands between a sort and the projection that drops its keys. If `node` is such a projection,
/// and only picks columns, this returns the offset's node and the projection over that node's input.
fn split_at_offset(node: &Plan) -> Result<Option<(&GlobalLimitExec, Plan)>> {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    match projection.input().downcast_ref::<GlobalLimitExec>() {
        Some(offset) if projection.expr().iter().all(|column| column.expr.is::<Column>()) => {
            let projected = replace_children_if_necessary(Arc::clone(node), vec![Arc::clone(offset.input())])?;
            Ok(Some((offset, projected)))
        }
        _ => Ok(None),
    }
}
