//! What the rest of a plan needs of one node's output. Whatever it does not need, our nodes need not give.

use std::sync::Arc;

use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};

use crate::exec::{GpuAggregateExec, StockNodes};

#[derive(Clone, Copy)]
pub struct Demands {
    /// That equal keys are in one partition.
    pub partitioning: bool,
    /// The order within each partition.
    pub order: bool,
}

impl Demands {
    /// A finished plan no longer says whether its query has an `ORDER BY`. But one that has ends in one partition.
    pub fn of_root(root: &Arc<dyn ExecutionPlan>) -> Self {
        Self { partitioning: false, order: root.output_partitioning().partition_count() == 1 }
    }

    /// What `node`, on which these are the demands, needs of one child.
    pub fn of_child(self, node: &Arc<dyn ExecutionPlan>, child: usize) -> Self {
        if let Some(analyze) = node.downcast_ref::<AnalyzeExec>() {
            return Self::of_root(analyze.input());
        }
        if let Some(ours) = node.downcast_ref::<GpuAggregateExec>() {
            return self.below(&ours.operator.stock);
        }
        Self { partitioning: self.needs_partitioning(node, child), order: self.needs_order(node, child) }
    }

    /// What the lowest of `nodes` needs of its input, if these are the demands on the highest.
    pub fn below(self, nodes: &StockNodes) -> Self {
        nodes.as_slice().iter().rev().fold(self, |demands, node| demands.of_child(node, 0))
    }

    fn needs_partitioning(self, node: &Arc<dyn ExecutionPlan>, child: usize) -> bool {
        let is_exchange =
            node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
        match node.input_distribution_requirements().child_distribution(child) {
            Some(Distribution::SinglePartition) => false,
            Some(Distribution::UnspecifiedDistribution) => {
                node.is::<InterleaveExec>() || (self.partitioning && !is_exchange)
            }
            _ => true,
        }
    }

    /// Some nodes use an order without requiring it, so only those that are known not to are trusted.
    fn needs_order(self, node: &Arc<dyn ExecutionPlan>, child: usize) -> bool {
        if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            let has_ordered_function = aggregate.aggr_expr().iter().any(|function| !function.order_bys().is_empty());
            return has_ordered_function || *aggregate.input_order_mode() != InputOrderMode::Linear;
        }
        if node.is::<SortExec>() {
            return false;
        }
        let is_known = node.is::<ProjectionExec>()
            || node.is::<FilterExec>()
            || node.is::<RepartitionExec>()
            || node.is::<CoalescePartitionsExec>()
            || node.is::<CooperativeExec>()
            || node.is::<UnionExec>()
            || node.is::<HashJoinExec>()
            || node.is::<LocalLimitExec>()
            || node.is::<GlobalLimitExec>();
        // A limit picks its rows by their order. One partition passes through a node that would mix several.
        let input = node.children()[child].output_partitioning();
        let is_limit = node.fetch().is_some() || node.is::<GlobalLimitExec>();
        let passes_on = node.maintains_input_order()[child] || input.partition_count() == 1;
        !is_known || (passes_on && (self.order || (is_limit && input.partition_count() == 1)))
    }
}
