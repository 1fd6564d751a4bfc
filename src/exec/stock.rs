//! The stock nodes that an operator has replaced. It has their properties, and falls back on them.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

/// A chain of one or more nodes that each have one child, from the lowest up.
#[derive(Clone, Debug)]
pub struct StockNodes(Vec<Arc<dyn ExecutionPlan>>);

impl StockNodes {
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

    pub fn input(&self) -> Result<&Arc<dyn ExecutionPlan>> {
        self.0[0].children().pop().ok_or_else(|| internal_datafusion_err!("{} has no input", self.0[0].name()))
    }

    /// The output partitions, which run side by side.
    pub fn partition_count(&self) -> usize {
        self.top().output_partitioning().partition_count()
    }

    /// The top of the same nodes over another input.
    pub fn over(&self, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        self.rebuild(input, Ok)
    }

    /// As [`Self::over`], with each node passed through `change`.
    pub fn rebuild(
        &self,
        input: Arc<dyn ExecutionPlan>,
        change: impl Fn(Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0
            .iter()
            .try_fold(input, |child, node| change(replace_children_if_necessary(Arc::clone(node), vec![child])?))
    }
}

/// The methods of `ExecutionPlan` that a node takes from the one stock node in its field `stock`.
///
/// The node needs a method `with_stock`, which makes the same node for another stock one.
macro_rules! plans_as_stock {
    () => {
        fn properties(&self) -> &Arc<datafusion::physical_plan::PlanProperties> {
            self.stock.properties()
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            self.stock.children()
        }

        fn required_input_distribution(&self) -> Vec<datafusion::physical_plan::Distribution> {
            self.input_distribution_requirements().into_per_child()
        }

        fn input_distribution_requirements(&self) -> datafusion::physical_plan::InputDistributionRequirements {
            self.stock.input_distribution_requirements()
        }

        fn required_input_ordering(&self) -> Vec<Option<datafusion::physical_expr::OrderingRequirements>> {
            self.stock.required_input_ordering()
        }

        fn maintains_input_order(&self) -> Vec<bool> {
            self.stock.maintains_input_order()
        }

        fn benefits_from_input_partitioning(&self) -> Vec<bool> {
            self.stock.benefits_from_input_partitioning()
        }

        fn apply_expressions(
            &self,
            f: &mut dyn FnMut(
                &Arc<dyn datafusion::physical_expr::PhysicalExpr>,
            ) -> Result<datafusion::common::tree_node::TreeNodeRecursion>,
        ) -> Result<datafusion::common::tree_node::TreeNodeRecursion> {
            self.stock.apply_expressions(f)
        }

        fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
            use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
            Ok(Arc::new(self.with_stock(replace_children_if_necessary(Arc::clone(&self.stock), children)?)))
        }
    };
}

pub(super) use plans_as_stock;
