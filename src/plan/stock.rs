//! The stock nodes that a [`GpuSortExec`](super::GpuSortExec) stands for, and falls back on.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

/// A sort alone, or a merge over any projections over a sort of each partition.
#[derive(Clone, Debug)]
pub struct StockSort {
    pub sort: SortExec,
    /// From the sort up.
    pub projections: Vec<ProjectionExec>,
    /// All of the nodes, from the sort up.
    nodes: Vec<Arc<dyn ExecutionPlan>>,
}

impl StockSort {
    /// Matches only where one sort of all input, then the projections, gives the same rows as `top`.
    pub fn recognize(top: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let mut nodes = vec![Arc::clone(top)];
        if let Some(sort) = top.downcast_ref::<SortExec>() {
            return Some(Self { sort: sort.clone(), projections: Vec::new(), nodes });
        }

        let merge = top.downcast_ref::<SortPreservingMergeExec>()?;
        let mut keys = merge.expr().to_vec();
        let mut projections = Vec::new();
        let mut below = merge.input();
        while let Some(projection) = below.downcast_ref::<ProjectionExec>() {
            for key in &mut keys {
                key.expr = projection.projection_expr().unproject_expr(&key.expr).ok()?;
            }
            projections.insert(0, projection.clone());
            nodes.insert(0, Arc::clone(below));
            below = projection.input();
        }
        let sort = below.downcast_ref::<SortExec>()?;
        nodes.insert(0, Arc::clone(below));

        // The sort may lack a key that is constant only within each partition, which the merge needs.
        let same_keys = LexOrdering::new(keys).is_some_and(|keys| keys == *sort.expr());
        // The first rows of each partition make up the first of all only as far as the merge reads.
        let same_rows = sort.fetch().is_none_or(|each| merge.fetch().is_some_and(|all| all <= each));
        (same_keys && same_rows).then(|| Self { sort: sort.clone(), projections, nodes })
    }

    pub fn nodes(&self) -> &[Arc<dyn ExecutionPlan>] {
        &self.nodes
    }

    pub fn top(&self) -> &Arc<dyn ExecutionPlan> {
        &self.nodes[self.nodes.len() - 1]
    }

    pub fn input(&self) -> &Arc<dyn ExecutionPlan> {
        self.sort.input()
    }

    pub fn keys(&self) -> &[PhysicalSortExpr] {
        self.sort.expr()
    }

    pub fn fetch(&self) -> Option<usize> {
        self.top().fetch()
    }

    pub fn merges(&self) -> bool {
        self.nodes.len() > 1
    }

    pub fn projectors(&self) -> Result<Vec<Projector>> {
        let projector = |node: &ProjectionExec| {
            node.projection_expr().make_projector_with_schema_metadata(&node.input().schema(), &node.schema())
        };
        self.projections.iter().map(projector).collect()
    }

    /// The same nodes over another input.
    pub fn plan_over(&self, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        stack(&self.nodes, input)
    }

    pub fn with_input(&self, input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        Self::recognize_again(&self.plan_over(input)?)
    }

    /// With fresh metrics, and a fresh dynamic filter.
    pub fn reset(&self) -> Result<Self> {
        let sort = Arc::clone(&self.nodes[0]).reset_state()?;
        Self::recognize_again(&stack(&self.nodes[1..], sort)?)
    }

    pub fn recognize_again(top: &Arc<dyn ExecutionPlan>) -> Result<Self> {
        Self::recognize(top).ok_or_else(|| internal_datafusion_err!("{} is not the top of a sort", top.name()))
    }
}

fn stack(nodes: &[Arc<dyn ExecutionPlan>], input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    nodes.iter().try_fold(input, |child, node| replace_children_if_necessary(Arc::clone(node), vec![child]))
}
