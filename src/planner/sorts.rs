//! Finds the stock nodes that a [`GpuSortExec`] can stand for.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::sinks::reason_to_keep_sink;
use super::windows::reason_to_keep_window;
use crate::device::fleet;
use crate::exec::{GpuSortExec, StockSort, is_resident, window_functions};
use crate::options::GpuSortOptions;
use crate::table::is_sortable;

type Plan = Arc<dyn ExecutionPlan>;

/// How many stock nodes one of ours may replace.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The sorts, their merge and the projections around it.
    WholeOrderBy,
    /// One `SortExec`, so that the plan keeps its shape.
    #[cfg_attr(not(feature = "ballista"), expect(dead_code, reason = "only a cluster's stages need it"))]
    SortOnly,
}

pub fn replace_sorts(plan: Plan, options: &GpuSortOptions, reach: Reach) -> Result<Plan> {
    // The walk meets a window or a sink before the sort that feeds it, with no other node's children in between.
    let mut parent_on_cpu = None;
    let rewritten = plan.transform_down(|node| {
        if let Some(note) = why_parent_stays(&node, options) {
            log::debug!("{} stays: {note}", node.name());
            parent_on_cpu = Some(note);
        }
        let replacement = match split_at_offset(&node)?.filter(|_| reach == Reach::WholeOrderBy) {
            Some((offset, projected)) => replacement_of(&projected, options, reach, &parent_on_cpu)?
                .map(|sort| Arc::new(GlobalLimitExec::new(sort, offset.skip(), offset.fetch())) as Plan),
            None => replacement_of(&node, options, reach, &parent_on_cpu)?,
        };
        if replacement.is_some() || node.children().len() != 1 {
            parent_on_cpu = None;
        }
        Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
    });
    rewritten.data()
}

/// As EXPLAIN shows it on the sort below.
fn why_parent_stays(node: &Plan, options: &GpuSortOptions) -> Option<String> {
    match window_functions(node.as_ref()) {
        Some(_) => reason_to_keep_window(node, options).map(|reason| format!("window_on_cpu=[{reason}]")),
        None => reason_to_keep_sink(node, options).map(|reason| format!("stock_writer=[{reason}]")),
    }
}

fn replacement_of(
    node: &Plan,
    options: &GpuSortOptions,
    reach: Reach,
    parent_on_cpu: &Option<String>,
) -> Result<Option<Plan>> {
    let is_within_reach = |stock: &StockSort| match reach {
        Reach::SortOnly => stock.is_sort_alone(),
        Reach::WholeOrderBy => stock.final_projection.is_none() || stock.drops_columns(),
    };
    let Some(stock) = StockSort::recognize(node).filter(is_within_reach) else { return Ok(None) };
    let reason = match options.enabled {
        true => reason_to_keep_sort(&stock, options)?,
        false => Some("gpu_sort.enabled is false".into()),
    };
    let Some(reason) = reason else {
        return Ok(Some(Arc::new(GpuSortExec::new(stock, parent_on_cpu.clone()))));
    };
    // The walk goes on down to the `SortExec`, so each sort is reported once.
    if stock.is_sort_alone() {
        log::debug!("the sort by [{}] stays on the CPU: {reason}", stock.sort.expr());
    }
    Ok(None)
}

/// `None` if the GPU can run the sort.
fn reason_to_keep_sort(stock: &StockSort, options: &GpuSortOptions) -> Result<Option<String>> {
    for key in stock.keys() {
        let data_type = key.expr.data_type(&stock.input().schema())?;
        if !is_sortable(&data_type) {
            return Ok(Some(format!("the device cannot order keys of type {data_type}")));
        }
    }
    if let Some(reason) = stock.reason_to_run_itself(options)? {
        return Ok(Some(reason.into()));
    }
    let may_be_resident = || is_resident(stock.input()) && !matches!(fleet::opened(options.device), Some(Err(_)));
    let is_for_top_k = stock.suits_top_k() && !options.is_forced() && !may_be_resident();
    Ok(is_for_top_k.then(|| StockSort::TOP_K_IS_FASTER.into()))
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
