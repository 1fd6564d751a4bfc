//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties, apply_expression_roots,
};

use super::stock::StockSort;
use crate::exec::driver::{Operator, runs_on_driver};
use crate::exec::execution::NodeState;
use crate::exec::stock::StockNodes;

const NAME: &str = "GpuSortExec";

/// Sorts on the GPU, or with the stock nodes that it replaced when that is the better choice.
///
/// [`GpuSortRule`](crate::GpuSortRule) creates it. The metrics `gpu_rows` and `cpu_rows` say where
/// the rows were really sorted.
///
/// ```
/// use datafusion::physical_plan::collect;
/// use datafusion_gpu_sort::GpuSortExec;
///
/// # use datafusion::{execution::SessionStateBuilder, prelude::SessionContext};
/// # use datafusion_gpu_sort::GpuSortSessionExt;
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// # let session = SessionContext::new_with_state(SessionStateBuilder::new().with_default_features().with_gpu_sort().build());
/// let plan = session.sql("SELECT * FROM range(10) ORDER BY value % 3").await?.create_physical_plan().await?;
/// collect(plan.clone(), session.task_ctx()).await?;
/// // Ten rows do not pay for a GPU.
/// assert!(plan.downcast_ref::<GpuSortExec>().and_then(GpuSortExec::cpu_reason).is_some());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct GpuSortExec {
    operator: Arc<StockSort>,
    /// Why the window or the sink above stays with DataFusion, as EXPLAIN shows it.
    pub(crate) parent_on_cpu: Option<String>,
    state: NodeState,
}

impl GpuSortExec {
    pub(crate) fn new(stock: StockSort, parent_on_cpu: Option<String>) -> Self {
        Self { operator: Arc::new(stock), parent_on_cpu, state: NodeState::default() }
    }

    /// The top of the nodes that this one has replaced.
    pub(crate) fn stock_plan(&self) -> &Arc<dyn ExecutionPlan> {
        self.operator.nodes.top()
    }

    fn with_stock(&self, stock: StockNodes) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(StockSort::recognize_again(stock.top())?, self.parent_on_cpu.clone())))
    }

    /// Why rows were sorted on the CPU, if any were. The wording is for people, and may change.
    pub fn cpu_reason(&self) -> Option<String> {
        self.state.metrics.cpu_reason()
    }

    /// All that EXPLAIN shows after the keys.
    fn details(&self) -> Vec<(&str, String)> {
        let mut details = Vec::new();
        if let Some(fetch) = self.operator.fetch {
            details.push(("fetch", fetch.to_string()));
        }
        if self.operator.nodes.partition_count() > 1 {
            details.push(("preserve_partitioning", "[true]".into()));
        }
        for projection in self.operator.all_projections() {
            let columns: Vec<_> =
                projection.expr().iter().map(|column| format!("{} as {}", column.expr, column.alias)).collect();
            details.push(("projection", format!("[{}]", columns.join(", "))));
        }
        if let Some((name, reason)) = self.parent_on_cpu.as_ref().and_then(|note| note.split_once('=')) {
            details.push((name, reason.into()));
        }
        if let Some(reason) = self.cpu_reason() {
            details.push(("cpu_reason", format!("[{reason}]")));
        }
        details
    }
}

impl DisplayAs for GpuSortExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.operator.sort.expr();
        match format {
            DisplayFormatType::Default | DisplayFormatType::Verbose => {
                write!(f, "{NAME}: expr=[{keys}]")?;
                self.details().iter().try_for_each(|(name, value)| write!(f, ", {name}={value}"))
            }
            DisplayFormatType::TreeRender => {
                writeln!(f, "{keys}")?;
                self.details().iter().try_for_each(|(name, value)| writeln!(f, "{name}={value}"))
            }
        }
    }
}

// The node has the very properties of the nodes that it replaced, so their parents need no change.
impl ExecutionPlan for GpuSortExec {
    runs_on_driver!();

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock_plan().properties()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.operator.sort.input_distribution_requirements()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let filters = self.dynamic_expressions_produced();
        let keys = self.operator.keys().iter().map(|key| &key.expr);
        let projected = self.operator.all_projections().flat_map(|node| node.expr()).map(|column| &column.expr);
        apply_expression_roots(keys.chain(projected).chain(&filters), f)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.operator.sort.dynamic_expressions_produced()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.operator.sort.child_stats_requests(partition.filter(|_| !self.operator.has_merge))
    }

    fn statistics_from_inputs(
        &self,
        input_stats: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let sorted = self.operator.sort.statistics_from_inputs(input_stats, args)?;
        self.operator.nodes.as_slice()[1..]
            .iter()
            .try_fold(sorted, |below, node| node.statistics_from_inputs(&[below], args))
    }

    fn fetch(&self) -> Option<usize> {
        self.operator.fetch
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        self.operator.nodes_with_fetch(limit).and_then(|stock| self.with_stock(stock)).ok()
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        if self.operator.fetch.is_some() { CardinalityEffect::LowerEqual } else { CardinalityEffect::Equal }
    }
}
