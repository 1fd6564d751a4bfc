//! For a cluster: an aggregate that keeps all values has them shuffled as rows, and not as partial lists.
//!
//! That moves about the same bytes, and leaves one stage for each partition, which its executor can give to its GPU.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::{LexOrdering, Partitioning};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::aggregates::{one_stage, order_for, with_projections};
use super::translate::Stages;

type Plan = Arc<dyn ExecutionPlan>;

/// The result has only DataFusion's own nodes. `partitions` is for a plan that has no repartition yet.
pub fn shuffle_rows_to_aggregates(plan: Plan, partitions: usize) -> Result<Plan> {
    let rewritten = plan.transform_up(|node| {
        let stages = Stages::ending_in(&node, false).filter(|stages| stages.reading_rows().len() == 1);
        let pays = |stages: &Stages| {
            stages.translate(false).is_ok_and(|plan| plan.mixes_partitions && plan.keeps_all_values())
        };
        let Some(stages) = stages.filter(|stages| node.output_ordering().is_none() && pays(stages)) else {
            return Ok(Transformed::no(node));
        };
        let first = stages.reading_rows()[0];
        let rows = with_projections(&stages, Arc::clone(stages.nodes.input()))?;
        let is_partitioned = node.downcast_ref::<AggregateExec>().is_some_and(|last| {
            matches!(last.mode(), AggregateMode::FinalPartitioned | AggregateMode::SinglePartitioned)
        });
        let (mode, mut rows): (_, Plan) = if is_partitioned {
            let has_shuffle = stages.nodes.as_slice().iter().any(|node| node.is::<RepartitionExec>());
            let count = if has_shuffle { stages.nodes.partition_count() } else { partitions };
            let by_groups = Partitioning::Hash(first.group_expr().input_exprs(), count);
            (AggregateMode::SinglePartitioned, Arc::new(RepartitionExec::try_new(rows, by_groups)?))
        } else {
            (AggregateMode::Single, Arc::new(CoalescePartitionsExec::new(rows)))
        };
        if let Some(order) = LexOrdering::new(order_for(first)) {
            rows = Arc::new(SortExec::new(order, rows).with_preserve_partitioning(true));
        }
        one_stage(&stages, mode, rows).map(Transformed::yes)
    });
    rewritten.data()
}
