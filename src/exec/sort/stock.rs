//! The stock nodes that a `GpuSortExec` stands for.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::projection::columns_in_use;
use crate::exec::stock::StockNodes;
use crate::options::GpuSortOptions;

/// Below this limit, stock's TopK keeps up with the scan.
const MIN_LIMIT: usize = 2000;

/// A sort alone, or a merge over any projections over a sort of each partition. Either may have a projection on top.
#[derive(Clone, Debug)]
pub struct StockSort {
    pub nodes: StockNodes,
    pub sort: SortExec,
    /// Those below the merge, from the sort up.
    pub projections: Vec<ProjectionExec>,
    pub has_merge: bool,
    pub final_projection: Option<ProjectionExec>,
    pub fetch: Option<usize>,
}

impl StockSort {
    pub const TOP_K_IS_FASTER: &str = "TopK is faster for so small a limit";

    /// Matches only where one sort of all input, then the projections, gives the same rows as `top`.
    pub fn recognize(top: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let final_projection = top.downcast_ref::<ProjectionExec>();
        let ordered = final_projection.map_or(top, ProjectionExec::input);
        let merge = ordered.downcast_ref::<SortPreservingMergeExec>();
        let mut projections = Vec::new();
        let mut below = merge.map_or(ordered, SortPreservingMergeExec::input);
        while let Some(projection) = below.downcast_ref::<ProjectionExec>().filter(|_| merge.is_some()) {
            projections.insert(0, projection);
            below = projection.input();
        }
        let sort = below.downcast_ref::<SortExec>()?;
        if merge.is_some_and(|merge| !is_one_sort(merge, &projections, sort)) {
            return None;
        }
        let count = 1 + projections.len() + usize::from(merge.is_some()) + usize::from(final_projection.is_some());
        Some(Self {
            nodes: StockNodes::from_top(top, count),
            sort: sort.clone(),
            projections: projections.into_iter().cloned().collect(),
            has_merge: merge.is_some(),
            final_projection: final_projection.cloned(),
            fetch: ordered.fetch(),
        })
    }

    pub fn recognize_again(top: &Arc<dyn ExecutionPlan>) -> Result<Self> {
        Self::recognize(top).ok_or_else(|| internal_datafusion_err!("{} is not the top of a sort", top.name()))
    }

    pub fn input(&self) -> &Arc<dyn ExecutionPlan> {
        self.sort.input()
    }

    pub fn keys(&self) -> &[PhysicalSortExpr] {
        self.sort.expr()
    }

    /// Whether the GPU can only be faster if the rows are there already.
    pub fn suits_top_k(&self) -> bool {
        self.fetch.is_some_and(|limit| limit < MIN_LIMIT)
    }

    /// Why these nodes have to run, or need less than a sort of all rows. `None` if the GPU can stand for them.
    pub fn reason_to_run_itself(&self, options: &GpuSortOptions) -> Result<Option<&'static str>> {
        let known = self.input().equivalence_properties();
        let (ordered_keys, is_ordered) = match known.oeq_class().is_empty() && known.constants().is_empty() {
            true => (Vec::new(), false),
            false => known.extract_common_sort_prefix(self.sort.expr().clone())?,
        };
        Ok(match self.fetch {
            _ if self.input().boundedness().is_unbounded() => Some("its input is unbounded"),
            _ if is_ordered => Some("its input is already in order"),
            // Rows that survive a limit have their keys computed again.
            Some(_) if self.keys().iter().any(|key| is_volatile(&key.expr)) => {
                Some("it has a limit and a volatile key")
            }
            Some(_) if !ordered_keys.is_empty() && !options.is_forced() => {
                Some("TopK stops early, as its input is in order of the first key")
            }
            _ => None,
        })
    }

    pub fn is_sort_alone(&self) -> bool {
        self.nodes.as_slice().len() == 1
    }

    /// From the sort up.
    pub fn all_projections(&self) -> impl DoubleEndedIterator<Item = &ProjectionExec> {
        self.projections.iter().chain(&self.final_projection)
    }

    /// Whether the output does without a column of the input, such as a key.
    pub fn drops_columns(&self) -> bool {
        columns_in_use(self.all_projections()).first().is_some_and(|is_used| is_used.contains(&false))
    }

    pub fn nodes_with_fetch(&self, fetch: Option<usize>) -> Result<StockNodes> {
        // The sort and the merge take a limit, and the projections do not.
        let limited = |node: Arc<dyn ExecutionPlan>| Ok(node.with_fetch(fetch).unwrap_or(node));
        self.nodes.rebuild(Arc::clone(self.input()), limited)
    }
}

/// Whether the merge of the sorted partitions equals one sort of all their rows.
fn is_one_sort(merge: &SortPreservingMergeExec, projections: &[&ProjectionExec], sort: &SortExec) -> bool {
    let unproject = |key: &PhysicalSortExpr| {
        let mut downwards = projections.iter().rev().map(|projection| projection.projection_expr());
        let expr = downwards.try_fold(Arc::clone(&key.expr), |expr, projection| projection.unproject_expr(&expr));
        Some(PhysicalSortExpr::new(expr.ok()?, key.options))
    };
    let keys: Option<Vec<_>> = merge.expr().iter().map(unproject).collect();
    // The sort may lack a key that is constant only within each partition, which the merge needs.
    let same_keys = keys.and_then(LexOrdering::new).is_some_and(|keys| keys == *sort.expr());
    // The first rows of each partition make up the first of all only as far as the merge reads.
    let same_rows = sort.fetch().is_none_or(|each| merge.fetch().is_some_and(|all| all <= each));
    same_keys && same_rows
}
