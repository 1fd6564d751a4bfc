//! Finds the aggregates that a [`GpuAggregateExec`] can stand for.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::demands::Demands;
use super::translate::Stages;
use crate::corrections::rebuilt;
use crate::exec::{
    AggregatePlan, GpuAggregateExec, GpuSortExec, KeptAggregateExec, Refusal, StockNodes, StockSort, Translated, View,
    too_few_rows,
};
use crate::options::GpuSortOptions;

type Plan = Arc<dyn ExecutionPlan>;

pub struct AggregatePlanner<'a> {
    pub options: &'a GpuSortOptions,
    /// Whether only an aggregate of one stage is replaced, and all other nodes stay.
    pub one_for_one: bool,
}

impl AggregatePlanner<'_> {
    pub fn replace_aggregates(&self, plan: Plan) -> Result<Plan> {
        self.rewrite(Demands::of_root(&plan), plan)
    }

    fn rewrite(&self, demands: Demands, node: Plan) -> Result<Plan> {
        let Some(Stages { nodes }) = Stages::ending_in(&node, self.one_for_one) else {
            let children = node.children().into_iter().enumerate();
            let children =
                children.map(|(index, child)| self.rewrite(demands.of_child(&node, index), Arc::clone(child)));
            let children = children.collect::<Result<_>>()?;
            return replace_children_if_necessary(node, children);
        };
        let input = self.rewrite(demands.below(&nodes), Arc::clone(nodes.input()))?;
        let stages = Stages { nodes: nodes.over(input)? };
        let top = stages.nodes.top();
        let translated = stages.translate(demands.order);
        // For so few rows, even handing them back to the stock nodes would show in the query's time.
        if let Ok(plan) = &translated
            && let Some(rows) = too_few_rows(plan, self.options)
        {
            let reason = format!("the CPU is faster for up to {rows} rows");
            return Ok(Arc::new(KeptAggregateExec { stock: Arc::clone(plan.stock.top()), reason }));
        }
        let ours = match translated.and_then(|plan| node_for(&stages, plan)) {
            Ok(ours) => ours,
            Err(Refusal(reason)) => {
                log::debug!("an aggregate stays on the CPU: {reason}");
                return Ok(Arc::new(KeptAggregateExec { stock: Arc::clone(top), reason }));
            }
        };
        if !demands.partitioning
            || ours.output_partitioning() == top.output_partitioning()
            || stages.nodes.partition_count() == 1
        {
            return Ok(ours);
        }
        let hashed = RepartitionExec::try_new(ours, top.output_partitioning().clone())?;
        Ok(Arc::new(if demands.order { hashed.with_preserve_order() } else { hashed }))
    }
}

/// `plan` is the translation of the `stages`.
pub fn node_for(stages: &Stages, mut plan: AggregatePlan) -> Translated<Plan> {
    // A hash aggregate that holds only its groups can spill them itself.
    let may_grow = plan.program.calls().any(|call| call.function.keeps_all_values() || call.is_distinct);
    if may_grow && stages.reading_rows().len() == 1 {
        plan.in_parts = nodes_in_parts(&plan)?;
    }
    Ok(Arc::new(GpuAggregateExec::new(plan)))
}

/// A sort by the groups, and a node with the same program that takes its output in parts.
fn nodes_in_parts(plan: &AggregatePlan) -> Translated<Option<StockNodes>> {
    let stages = Stages { nodes: plan.stock.clone() };
    let (input, request) = (plan.stock.input(), &plan.request);
    let mut view = View::of_all(&input.schema());
    let computed: Vec<_> = view.outputs.iter().cloned().map(Some).chain(request.added.iter().cloned()).collect();
    let groups = plan
        .program
        .groups
        .iter()
        .filter_map(|key| Some(PhysicalSortExpr::new(computed[key.column].clone()?, key.options)));
    let mut keys: Vec<_> = groups.collect();
    // The stock aggregate may have to take over, and some of its functions need their rows in order.
    stages.projections().filter_map(|node| node.downcast_ref()).try_for_each(|node| view.project(node))?;
    for key in order_for(stages.reading_rows()[0]) {
        keys.push(PhysicalSortExpr::new(view.resolve(&key.expr)?, key.options));
    }

    let sorted: Plan = match LexOrdering::new(keys) {
        None if plan.mixes_partitions => Arc::new(CoalescePartitionsExec::new(Arc::clone(input))),
        None => Arc::clone(input),
        Some(keys) => {
            let mut stock: Plan =
                Arc::new(SortExec::new(keys.clone(), Arc::clone(input)).with_preserve_partitioning(true));
            if plan.mixes_partitions {
                stock = Arc::new(SortPreservingMergeExec::new(keys, stock));
            }
            Arc::new(GpuSortExec::new(StockSort::recognize_again(&stock)?, None))
        }
    };
    let below = (!Arc::ptr_eq(&sorted, input)).then(|| Arc::clone(&sorted));
    let mode = if plan.mixes_partitions { AggregateMode::Single } else { *stages.reading_rows()[0].mode() };
    let stage = one_stage(&stages, mode, with_projections(&stages, sorted)?)?;
    let stock = StockNodes::from_top(&stage, 1 + stages.projections().count());
    let in_parts = AggregatePlan { mixes_partitions: false, has_sorted_input: true, ..plan.over(stock) };
    Ok(StockNodes::new(below.into_iter().chain([Arc::new(GpuAggregateExec::new(in_parts)) as Plan]).collect()))
}

/// The order that the functions of a first stage need of their rows.
pub fn order_for(first: &AggregateExec) -> Vec<PhysicalSortExpr> {
    let required = first.required_input_ordering().into_iter().flatten().flat_map(|required| required.into_single());
    // A requirement without a direction is for a key of the groups.
    required.filter_map(|key| Some(PhysicalSortExpr::new(key.expr, key.options?))).collect()
}

pub fn with_projections(stages: &Stages, input: Plan) -> Result<Plan> {
    stages.projections().try_fold(input, |below, node| replace_children_if_necessary(Arc::clone(node), vec![below]))
}

/// The aggregate as one stage over `input`, which has the columns that its first stage reads.
pub fn one_stage(stages: &Stages, mode: AggregateMode, input: Plan) -> Result<Plan> {
    let (first, output) = (stages.reading_rows()[0], stages.nodes.top().schema());
    let results = &output.fields()[first.group_expr().expr().len()..];
    let calls = first.aggr_expr().iter().zip(results).map(|(call, result)| {
        // A function that was told of its input's order cannot count on that here.
        let is_told = call.order_sensitivity().is_beneficial();
        let function = is_told.then(|| call.fun().clone().with_beneficial_ordering(false)).transpose()?.flatten();
        let builder = rebuilt(call, function.unwrap_or_else(|| call.fun().clone()), &first.input_schema);
        Ok(Arc::new(builder.alias(result.name()).human_display_alias("").build()?))
    });
    let (groups, filters) = (first.group_expr().clone(), first.filter_expr().to_vec());
    Ok(Arc::new(AggregateExec::try_new(
        mode,
        groups,
        calls.collect::<Result<_>>()?,
        filters,
        input,
        first.input_schema(),
    )?))
}
