//! The stock nodes that an operator has replaced. It has their properties, and falls back on them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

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
