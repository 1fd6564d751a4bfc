//! The optimizer rule.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::stock::StockSort;
use super::{GpuSortExec, GpuSortOptions};
use crate::sort::is_sortable;

/// Below this, stock's TopK keeps up with the scan, and gives it a cutoff to prune by sooner.
const MIN_LIMIT: usize = 2000;

/// Puts a [`GpuSortExec`] in place of each sort that the GPU can run.
///
/// The merge of an `ORDER BY`, the sorts of its partitions and any projection between them become
/// one node. The rule must run after DataFusion's own, which find sorts by their type;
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
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        replace_sorts(plan, config, Merges::Absorb)
    }

    fn name(&self) -> &str {
        "GpuSortRule"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// What becomes of the merge above the sorts of several partitions.
#[derive(Clone, Copy, PartialEq)]
pub enum Merges {
    Absorb,
    #[cfg_attr(not(feature = "ballista"), expect(dead_code, reason = "only a cluster's stages need them"))]
    Keep,
}

pub fn replace_sorts(
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
    merges: Merges,
) -> Result<Arc<dyn ExecutionPlan>> {
    let options = GpuSortOptions::of(config);
    let rewritten = plan.transform_down(|node| {
        let stock = StockSort::recognize(&node).filter(|stock| merges == Merges::Absorb || !stock.merges());
        let Some(stock) = stock else { return Ok(Transformed::no(node)) };
        let Some(reason) = reason_to_keep(&stock, &options)? else {
            return Ok(Transformed::yes(Arc::new(GpuSortExec::new(stock))));
        };
        // The walk reaches a merge's sort next, so each sort is reported once.
        if !stock.merges() {
            log::debug!("the sort by [{}] stays on the CPU: {reason}", stock.sort.expr());
        }
        Ok(Transformed::no(node))
    })?;
    // The new nodes have the very properties of the old, so no requirement can break, and small
    // queries are spared the check. Debug builds make sure, of whole plans.
    if cfg!(debug_assertions) && rewritten.transformed && merges == Merges::Absorb {
        return SanityCheckPlan::new().optimize(rewritten.data, config);
    }
    Ok(rewritten.data)
}

fn reason_to_keep(stock: &StockSort, options: &GpuSortOptions) -> Result<Option<String>> {
    let input = stock.input();
    if !options.enabled {
        return Ok(Some("gpu_sort.enabled is false".into()));
    }
    if input.boundedness().is_unbounded() {
        return Ok(Some("its input is unbounded".into()));
    }
    for key in stock.keys() {
        let data_type = key.expr.data_type(&input.schema())?;
        if !is_sortable(&data_type) {
            return Ok(Some(format!("the device cannot order keys of type {data_type}")));
        }
    }
    let known = input.equivalence_properties();
    let (ordered_keys, is_ordered) = match known.oeq_class().is_empty() && known.constants().is_empty() {
        true => (Vec::new(), false),
        false => known.extract_common_sort_prefix(stock.sort.expr().clone())?,
    };
    let is_forced = options.min_rows.is_some();
    let reason = match stock.fetch() {
        _ if is_ordered => "its input is already in order",
        // Rows that survive a limit have their keys computed again.
        Some(_) if stock.keys().iter().any(|key| is_volatile(&key.expr)) => "it has a limit and a volatile key",
        Some(limit) if limit < MIN_LIMIT && !is_forced => "TopK is faster for so small a limit",
        Some(_) if !ordered_keys.is_empty() && !is_forced => {
            "TopK stops early, as its input is in order of the first key"
        }
        _ => return Ok(None),
    };
    Ok(Some(reason.into()))
}
