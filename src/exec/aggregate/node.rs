//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::aggregates::AggregateInputMode;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};

use super::plan::AggregatePlan;
use crate::exec::driver::{Operator, runs_on_driver};
use crate::exec::execution::NodeState;
use crate::exec::stock::StockNodes;

const NAME: &str = "GpuAggregateExec";

/// Computes medians, percentiles, ordered lists, `DISTINCT` aggregates and `DISTINCT ON` on the GPU, with the plain aggregates
/// beside them, or with the stock nodes that it replaced when that is the better choice.
///
/// [`GpuSortRule`](crate::GpuSortRule) creates it. The metrics `gpu_rows` and `cpu_rows` say where the input's
/// rows really went. If it has replaced a repartition, all its partitions must be executed in one process.
///
/// ```
/// use datafusion::common::tree_node::TreeNode;
/// use datafusion_gpu_sort::GpuAggregateExec;
///
/// # use datafusion::{execution::SessionStateBuilder, prelude::SessionContext};
/// # use datafusion_gpu_sort::GpuSortSessionExt;
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// # let session = SessionContext::new_with_state(SessionStateBuilder::new().with_default_features().with_gpu_sort().build());
/// let sql = "SELECT median(value) FROM range(100000000) GROUP BY value % 7";
/// let plan = session.sql(sql).await?.create_physical_plan().await?;
/// assert!(plan.exists(|node| Ok(node.is::<GpuAggregateExec>()))?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct GpuAggregateExec {
    pub(crate) operator: Arc<AggregatePlan>,
    properties: Arc<PlanProperties>,
    state: NodeState,
}

impl GpuAggregateExec {
    pub(crate) fn new(plan: AggregatePlan) -> Self {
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

    fn lowest(&self) -> &Arc<dyn ExecutionPlan> {
        &self.operator.stock.as_slice()[0]
    }

    /// All that EXPLAIN shows. A lone `DISTINCT` is planned as two aggregates, the first of which groups by the value too.
    fn details(&self) -> Vec<(&'static str, String)> {
        let mut details = Vec::new();
        let mut stages = self.operator.stages().filter(|stage| stage.mode().input_mode() == AggregateInputMode::Raw);
        let Some(first) = stages.next() else { return details };
        let last = stages.next().unwrap_or(first);
        let keys: Vec<_> = first.group_expr().expr().iter().map(|(key, _)| key.to_string()).collect();
        let (groups, distinct) = keys.split_at(last.group_expr().expr().len());
        let calls: Vec<_> = last.aggr_expr().iter().map(|call| call.name()).collect();
        details.push(("gby", groups.join(", ")));
        details.extend(distinct.first().map(|value| ("distinct", value.clone())));
        details.push(("aggr", calls.join(", ")));
        details.extend(self.cpu_reason().map(|reason| ("cpu_reason", reason)));
        details
    }
}

impl fmt::Debug for GpuAggregateExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct(NAME).field("stock", self.stock_plan()).field("keeps_order", &self.operator.keeps_order).finish()
    }
}

impl DisplayAs for GpuAggregateExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let details: Vec<_> = self.details().into_iter().map(|(name, value)| format!("{name}=[{value}]")).collect();
        match format {
            DisplayFormatType::Default | DisplayFormatType::Verbose => write!(f, "{NAME}: {}", details.join(", ")),
            DisplayFormatType::TreeRender => writeln!(f, "{}", details.join("\n")),
        }
    }
}

// The node asks of its input what the stock nodes do, since they may have to take over.
impl ExecutionPlan for GpuAggregateExec {
    runs_on_driver!();

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.lowest().input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.lowest().required_input_ordering()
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

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.operator.stock.statistics(self.operator.mixes_partitions, inputs, args)
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        self.stock_plan().cardinality_effect()
    }
}
