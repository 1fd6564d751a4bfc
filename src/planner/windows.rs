//! Finds the chains of stock nodes that a [`GpuWindowExec`] can stand for.
//!
//! From the lowest node up, a chain takes in sorts, repartitions, windows, projections and a filter on a rank. The device
//! holds all rows in one order at a time, which satisfies whatever the stock partitions did. The nodes for an input that
//! needs parts are prepared here too, so that nothing is planned at run time.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::demands::Demands;
use super::translate::Chain;
use crate::exec::{GpuSortExec, GpuWindowExec, Refusal, StockNodes, StockSort, is_tiny, window_functions};
use crate::options::GpuSortOptions;

type Plan = Arc<dyn ExecutionPlan>;

pub struct WindowPlanner<'a> {
    pub options: &'a GpuSortOptions,
    /// Whether each window becomes one node over its sorted input, and all other nodes stay.
    pub one_for_one: bool,
}

impl WindowPlanner<'_> {
    pub fn replace_windows(&self, plan: Plan) -> Result<Plan> {
        let demands = Demands::of_root(&plan);
        if self.one_for_one || plan.output_partitioning().partition_count() == 1 {
            return self.rewrite(demands, plan);
        }
        // Whoever runs the plan will join its partitions, at a few microseconds a batch. If a chain can take that in, it is spared.
        let joined = self.rewrite(demands, Arc::new(CoalescePartitionsExec::new(plan)))?;
        Ok(Arc::clone(joined.downcast_ref().map_or(&joined, CoalescePartitionsExec::input)))
    }

    fn rewrite(&self, mut demands: Demands, mut node: Plan) -> Result<Plan> {
        let mut run = Vec::new();
        while Chain::can_hold(node.as_ref()) {
            run.push((Arc::clone(&node), demands));
            demands = demands.of_child(&node, 0);
            node = Arc::clone(node.children()[0]);
        }
        run.reverse();
        let children = node.children().into_iter().enumerate();
        let children = children.map(|(index, child)| self.rewrite(demands.of_child(&node, index), Arc::clone(child)));
        let children = children.collect::<Result<_>>()?;
        let mut below = replace_children_if_necessary(node, children)?;

        // The longest chain that starts at the lowest node wins, so that stacked windows share one upload.
        let mut rest = &run[..];
        let mut is_above_sort = false;
        while let Some((lowest, _)) = rest.first() {
            let chain = self.longest_chain(&below, rest, is_above_sort)?;
            let taken = chain.as_ref().map_or(1, |chain| chain.nodes.len());
            is_above_sort |= rest[..taken].iter().any(|(node, _)| node.is::<SortExec>() && node.fetch().is_none());
            below = match chain {
                Some(chain) => node_for(chain, rest[taken - 1].1.order, self.options),
                None => replace_children_if_necessary(Arc::clone(lowest), vec![below])?,
            };
            rest = &rest[taken..];
        }
        Ok(below)
    }

    /// `nodes` are from the lowest up, each with what is demanded of it.
    fn longest_chain(&self, input: &Plan, nodes: &[(Plan, Demands)], is_above_sort: bool) -> Result<Option<Chain>> {
        let nodes = if self.one_for_one { &nodes[..1] } else { nodes };
        if input.boundedness().is_unbounded() || !nodes.iter().any(|(node, _)| Chain::is_worth_a_chain(node.as_ref())) {
            return Ok(None);
        }
        let mut chain = Chain::over(input);
        let mut longest = None;
        for (node, demands) in nodes {
            let below = Arc::clone(chain.nodes.last().unwrap_or(input));
            let Ok(longer) = chain.then(&replace_children_if_necessary(Arc::clone(node), vec![below])?) else { break };
            chain = longer;
            let loses_partitioning = chain.mixes_partitions && node.output_partitioning().partition_count() > 1;
            if chain.can_end() && !(loses_partitioning && demands.partitioning) {
                longest = Some(chain.clone());
            }
        }
        // Over a source that is in order, DataFusion's window holds next to nothing, and a limit stops it early.
        Ok(longest.filter(|chain| match chain.has_sorted_input() {
            true => is_above_sort || self.one_for_one || self.options.is_forced(),
            false => !self.one_for_one,
        }))
    }
}

/// `chain` can end. Unless the node `keeps_order`, its rows come in any order.
pub fn node_for(chain: Chain, keeps_order: bool, options: &GpuSortOptions) -> Plan {
    let may_need_parts = !(chain.has_sorted_input() || is_tiny(&chain.input, options));
    let in_parts = may_need_parts.then(|| nodes_in_parts(&chain.nodes, options)).flatten();
    Arc::new(GpuWindowExec::new(chain.into_plan(keeps_order, in_parts)))
}

/// The nodes of a chain, with one of ours for each sort and each window.
fn nodes_in_parts(stock: &[Plan], options: &GpuSortOptions) -> Option<StockNodes> {
    let mut nodes: Vec<Plan> = Vec::new();
    for node in stock {
        let is_sort = node.is::<SortExec>() || node.is::<SortPreservingMergeExec>();
        let sort = is_sort.then(|| StockSort::recognize(node)).flatten();
        let window = window_functions(node.as_ref()).and_then(|_| Chain::over(node.children()[0]).then(node).ok());
        if let Some(sort) = sort {
            // A merge takes in the sort below it.
            nodes.truncate((nodes.len() + 1).checked_sub(sort.nodes.as_slice().len())?);
            nodes.push(Arc::new(GpuSortExec::new(sort, None)));
        } else {
            nodes.push(window.map_or(Arc::clone(node), |window| node_for(window, true, options)));
        }
    }
    StockNodes::new(nodes)
}

/// Why a window that the planner has passed over is still DataFusion's.
pub fn reason_to_keep_window(window: &Plan, options: &GpuSortOptions) -> Option<String> {
    if !options.windows {
        return Some("gpu_sort.windows is false".into());
    }
    Chain::over(window.children()[0]).then(window).err().map(|Refusal(reason)| reason)
}
