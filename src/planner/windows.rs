//! Finds the chains of stock nodes that a [`GpuWindowExec`] can stand for.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::demands::Demands;
use crate::exec::{Chain, GpuWindowExec, Refusal, Replanner};
use crate::options::GpuSortOptions;

type Plan = Arc<dyn ExecutionPlan>;

pub struct WindowPlanner<'a> {
    pub options: &'a GpuSortOptions,
    /// Whether each window becomes one node over its sorted input, and all other nodes stay.
    pub one_for_one: bool,
    pub in_parts: Replanner,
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
            let (of_child, child) = (demands.of_child(&node, 0), Arc::clone(node.children()[0]));
            run.push((std::mem::replace(&mut node, child), std::mem::replace(&mut demands, of_child)));
        }
        run.reverse();
        let children = node.children().into_iter().enumerate();
        let children = children.map(|(index, child)| self.rewrite(demands.of_child(&node, index), Arc::clone(child)));
        let children = children.collect::<Result<_>>()?;
        let mut below = replace_children_if_necessary(node, children)?;

        // The longest chain that starts at the lowest node wins, so that stacked windows share one upload.
        let (mut rest, mut is_above_sort) = (&run[..], false);
        while let Some((lowest, _)) = rest.first() {
            let chain = self.longest_chain(&below, rest, is_above_sort)?;
            let taken = chain.as_ref().map_or(1, |chain| chain.nodes.len());
            is_above_sort |= rest[..taken].iter().any(|(node, _)| node.is::<SortExec>() && node.fetch().is_none());
            below = match chain {
                Some(chain) => Arc::new(GpuWindowExec::new(chain, rest[taken - 1].1.order, self.in_parts)),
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
        let (mut chain, mut longest) = (Chain::over(input), None);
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

/// Why a window that the planner has passed over is still DataFusion's.
pub fn reason_to_keep_window(window: &Plan, options: &GpuSortOptions) -> Option<String> {
    if !options.windows {
        return Some("gpu_sort.windows is false".into());
    }
    Chain::over(window.children()[0]).then(window).err().map(|Refusal(reason)| reason)
}
