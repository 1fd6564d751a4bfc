//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::physical_expr::{OrderingRequirements, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    PlanProperties,
};

use super::corrected::window_functions;
use super::plan::WindowPlan;
use crate::exec::driver::{Operator, runs_on_driver};
use crate::exec::execution::NodeState;
use crate::exec::stock::StockNodes;

const NAME: &str = "GpuWindowExec";

/// Computes window functions and the top rows of each group on the GPU, or with the stock
/// nodes that it replaced when that is the better choice.
///
/// [`GpuSortRule`](crate::GpuSortRule) creates it. The metrics `gpu_rows` and `cpu_rows` say where the input's
/// rows really went. If it has replaced a repartition, all its partitions must be executed in one process.
///
/// ```
/// use datafusion::common::tree_node::TreeNode;
/// use datafusion_gpu_sort::GpuWindowExec;
///
/// # use datafusion::{execution::SessionStateBuilder, prelude::SessionContext};
/// # use datafusion_gpu_sort::GpuSortSessionExt;
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// # let session = SessionContext::new_with_state(SessionStateBuilder::new().with_default_features().with_gpu_sort().build());
/// let sql = "SELECT rank() OVER (ORDER BY value % 7) FROM range(1000000)";
/// let plan = session.sql(sql).await?.create_physical_plan().await?;
/// assert!(plan.exists(|node| Ok(node.is::<GpuWindowExec>()))?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct GpuWindowExec {
    pub(crate) operator: Arc<WindowPlan>,
    properties: Arc<PlanProperties>,
    state: NodeState,
}

impl GpuWindowExec {
    pub(crate) fn new(plan: WindowPlan) -> Self {
        let properties = plan.stock.properties(plan.mixes_partitions, plan.keeps_order);
        Self { operator: Arc::new(plan), properties, state: NodeState::default() }
    }

    /// The top of the nodes that this one has replaced.
    pub(crate) fn stock_plan(&self) -> &Arc<dyn ExecutionPlan> {
        self.operator.stock.top()
    }

    /// Why rows were left to the CPU, if any were. The wording is for people, and may change.
    pub fn cpu_reason(&self) -> Option<String> {
        self.state.metrics.cpu_reason()
    }

    fn with_stock(&self, stock: StockNodes) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(match stock.has_input_like(&self.operator.request.input) {
            true => Arc::new(Self::new(self.operator.over(stock))),
            false => Arc::clone(stock.top()),
        })
    }

    fn nodes(&self) -> &[Arc<dyn ExecutionPlan>] {
        self.operator.stock.as_slice()
    }

    /// All that EXPLAIN shows.
    fn details(&self) -> Vec<(&'static str, String)> {
        let list = |items: Vec<String>| (!items.is_empty()).then(|| format!("[{}]", items.join(", ")));
        let of_nodes = |describe: fn(&dyn ExecutionPlan) -> Option<Vec<String>>| {
            list(self.nodes().iter().filter_map(|node| describe(node.as_ref())).flatten().collect())
        };
        let details = [
            ("wdw", of_nodes(|node| Some(window_functions(node)?.iter().map(|it| it.name().into()).collect()))),
            ("filter", of_nodes(|node| Some(vec![node.downcast_ref::<FilterExec>()?.predicate().to_string()]))),
            ("fetch", self.operator.fetch.map(|fetch| fetch.to_string())),
            ("input", self.operator.has_sorted_input.then(|| "sorted".into())),
            ("output", Some(if self.operator.keeps_order { "sorted" } else { "any order" }.into())),
            ("cpu_reason", list(Vec::from_iter(self.cpu_reason()))),
        ];
        details.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

impl fmt::Debug for GpuWindowExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct(NAME).field("stock", self.stock_plan()).field("keeps_order", &self.operator.keeps_order).finish()
    }
}

impl DisplayAs for GpuWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let details: Vec<_> = self.details().into_iter().map(|(name, value)| format!("{name}={value}")).collect();
        match format {
            DisplayFormatType::Default | DisplayFormatType::Verbose => write!(f, "{NAME}: {}", details.join(", ")),
            DisplayFormatType::TreeRender => writeln!(f, "{}", details.join("\n")),
        }
    }
}

// The node has the properties of the nodes that it replaced, less those that the planner found no parent to need.
impl ExecutionPlan for GpuWindowExec {
    runs_on_driver!();

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    // Without a repartition of its own, the node must keep the one that it was planned over.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let first_window = self.nodes().iter().find(|node| window_functions(node.as_ref()).is_some());
        let required = match (self.operator.stock.input().output_partitioning(), first_window) {
            (partitioning, _) if partitioning.partition_count() == 1 => Distribution::SinglePartition,
            _ if self.operator.mixes_partitions => return self.nodes()[0].input_distribution_requirements(),
            (Partitioning::Hash(keys, _), _) => Distribution::KeyPartitioned(keys.clone()),
            (_, node) => return node.unwrap_or(&self.nodes()[0]).input_distribution_requirements(),
        };
        InputDistributionRequirements::new(vec![required])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        if self.operator.has_sorted_input { self.nodes()[0].required_input_ordering() } else { vec![None] }
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.operator.has_sorted_input]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.stock.apply_expressions(f)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition.filter(|_| !self.operator.mixes_partitions))]
    }

    fn statistics_from_inputs(
        &self,
        input_stats: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.operator.stock.statistics(self.operator.mixes_partitions, input_stats, args)
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        if self.operator.request.filters_rows { CardinalityEffect::LowerEqual } else { CardinalityEffect::Equal }
    }
}
