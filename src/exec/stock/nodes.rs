//! The stock nodes that an operator has replaced. It has their properties, and falls back on them.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};

/// A chain of one or more nodes that each have one child, from the lowest up.
#[derive(Clone, Debug)]
pub struct StockNodes(Vec<Arc<dyn ExecutionPlan>>);

impl StockNodes {
    /// `nodes` are from the lowest up. They need not be each other's children until they are put [over](Self::over) an input.
    pub fn new(nodes: Vec<Arc<dyn ExecutionPlan>>) -> Option<Self> {
        (!nodes.is_empty()).then_some(Self(nodes))
    }

    /// The first `count` nodes on the way down from `top`.
    pub fn from_top(top: &Arc<dyn ExecutionPlan>, count: usize) -> Self {
        let chain = std::iter::successors(Some(top), |node| node.children().first().copied());
        let mut nodes: Vec<_> = chain.take(count.max(1)).cloned().collect();
        nodes.reverse();
        Self(nodes)
    }

    pub fn as_slice(&self) -> &[Arc<dyn ExecutionPlan>] {
        &self.0
    }

    pub fn top(&self) -> &Arc<dyn ExecutionPlan> {
        &self.0[self.0.len() - 1]
    }

    pub fn input(&self) -> &Arc<dyn ExecutionPlan> {
        self.0[0].children()[0]
    }

    /// The output partitions, which run side by side.
    pub fn partition_count(&self) -> usize {
        self.top().output_partitioning().partition_count()
    }

    /// Those of the top node, less what an operator loses that `mixes_partitions`, or that has no need to keep the order.
    pub fn properties(&self, mixes_partitions: bool, keeps_order: bool) -> Arc<PlanProperties> {
        let mut properties = Arc::clone(self.top().properties());
        if mixes_partitions && self.partition_count() > 1 {
            Arc::make_mut(&mut properties).partitioning = Partitioning::UnknownPartitioning(self.partition_count());
        }
        if !keeps_order && properties.output_ordering().is_some() {
            let mut known = properties.eq_properties.clone();
            known.clear_orderings();
            Arc::make_mut(&mut properties).set_eq_properties(known);
        }
        properties
    }

    /// Nothing is known of one partition's share of an operator that `mixes_partitions`.
    pub fn statistics(
        &self,
        mixes_partitions: bool,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let is_of_a_share = mixes_partitions && self.partition_count() > 1 && args.partition().is_some();
        let Some(of_input) = inputs.first().filter(|_| !is_of_a_share) else {
            return Ok(Arc::new(Statistics::new_unknown(&self.top().schema())));
        };
        let args = StatisticsArgs::new().with_partition(args.partition().filter(|_| !mixes_partitions));
        self.0.iter().try_fold(Arc::clone(of_input), |below, node| node.statistics_from_inputs(&[below], &args))
    }

    pub fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0
            .iter()
            .try_fold(TreeNodeRecursion::Continue, |so_far, node| so_far.visit_sibling(|| node.apply_expressions(f)))
    }

    /// Whether the input ends, and has the types that an operator was `planned` for. If a rule has changed that, only these nodes can be trusted.
    pub fn has_input_like(&self, planned: &Schema) -> bool {
        let (input, types_of) =
            (self.input(), |schema: &Schema| Vec::from_iter(schema.fields().iter().map(|it| it.data_type().clone())));
        types_of(&input.schema()) == types_of(planned) && !input.boundedness().is_unbounded()
    }

    /// The same nodes over another input.
    pub fn over(&self, input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        self.rebuild(input, Ok)
    }

    /// The same nodes with fresh metrics and fresh dynamic filters.
    pub fn reset(&self) -> Result<Self> {
        self.rebuild(Arc::clone(self.input()), |node| node.reset_state())
    }

    /// As [`Self::over`], with each node passed through `change`.
    pub fn rebuild(
        &self,
        mut below: Arc<dyn ExecutionPlan>,
        change: impl Fn(Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>>,
    ) -> Result<Self> {
        let mut nodes = Vec::new();
        for node in &self.0 {
            below = change(replace_children_if_necessary(Arc::clone(node), vec![below])?)?;
            nodes.push(Arc::clone(&below));
        }
        Ok(Self(nodes))
    }
}
