//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, ReplaceChildrenOptions, apply_expression_roots,
};

use super::driver;
use super::on_device::{self, Sorted};
use super::stock::StockSort;
use crate::exec::execution::{Execution, NodeState};
use crate::exec::metrics::Nested;
use crate::options::GpuSortOptions;

const NAME: &str = "GpuSortExec";

/// The planner's test of a sort. It returns a reason if the sort is for the stock nodes.
type Eligibility = fn(&StockSort, &GpuSortOptions) -> Result<Option<String>>;

/// Sorts on the GPU, or with the stock nodes that it replaced when that is the better choice.
///
/// [`GpuSortRule`](crate::GpuSortRule) creates it. The metrics `gpu_rows` and `cpu_rows` say where
/// the rows were really sorted.
#[derive(Clone, Debug)]
pub struct GpuSortExec {
    stock: StockSort,
    /// Asked again at each execution, because a later rule may have changed the input or the limit.
    eligibility: Eligibility,
    /// Why the window or the sink above stays with DataFusion, as EXPLAIN shows it.
    parent_on_cpu: Option<String>,
    state: NodeState,
}

impl GpuSortExec {
    pub(crate) fn new(stock: StockSort, eligibility: Eligibility, parent_on_cpu: Option<String>) -> Self {
        Self { stock, eligibility, parent_on_cpu, state: NodeState::default() }
    }

    /// The top of the nodes that this one has replaced.
    pub(crate) fn stock_plan(&self) -> &Arc<dyn ExecutionPlan> {
        self.stock.nodes.top()
    }

    fn with_stock(&self, stock: StockSort) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self::new(stock, self.eligibility, self.parent_on_cpu.clone()))
    }

    /// In place of `execute`, for a consumer that works on the device.
    pub(crate) async fn sort_for_device(&self, partition: usize, context: Arc<TaskContext>) -> Result<Sorted> {
        let execution = Execution::new(NAME, &self.state, partition, self.stock.nodes.partition_count(), context);
        let reason_for_cpu = (self.eligibility)(&self.stock, &execution.options)?;
        on_device::sort(execution, self.stock.clone(), reason_for_cpu).await
    }

    /// How many rows the sort returns in all. It knows that once it has returned the first.
    pub(crate) fn rows_to_return(&self) -> usize {
        let metrics = self.state.metrics.snapshot();
        let read =
            ["input_rows", "cpu_rows"].into_iter().filter_map(|name| Some(metrics.sum_by_name(name)?.as_usize()));
        read.max().unwrap_or(0).min(self.stock.fetch.unwrap_or(usize::MAX))
    }

    pub(crate) fn as_nested(&self) -> Nested {
        Nested { metrics: Arc::clone(&self.state.metrics), places_rows: false }
    }

    /// Why rows were sorted on the CPU, if any were. The wording is for people, and may change.
    pub fn cpu_reason(&self) -> Option<String> {
        self.state.metrics.cpu_reason()
    }

    /// All that EXPLAIN shows after the keys.
    fn details(&self) -> Vec<(&str, String)> {
        let mut details = Vec::new();
        details.extend(self.stock.fetch.map(|fetch| ("fetch", fetch.to_string())));
        if self.stock.nodes.partition_count() > 1 {
            details.push(("preserve_partitioning", "[true]".into()));
        }
        for projection in self.stock.all_projections() {
            let columns: Vec<_> =
                projection.expr().iter().map(|column| format!("{} as {}", column.expr, column.alias)).collect();
            details.push(("projection", format!("[{}]", columns.join(", "))));
        }
        details.extend(
            self.parent_on_cpu
                .iter()
                .filter_map(|note| note.split_once('='))
                .map(|(name, reason)| (name, reason.into())),
        );
        details.extend(self.cpu_reason().map(|reason| ("cpu_reason", format!("[{reason}]"))));
        details
    }
}

impl DisplayAs for GpuSortExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.stock.sort.expr();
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
// It must not answer downcasts as a `SortExec`, or it would be serialized as one.
impl ExecutionPlan for GpuSortExec {
    fn name(&self) -> &str {
        NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock_plan().properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![self.stock.input()]
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        self.input_distribution_requirements().into_per_child()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.stock.sort.input_distribution_requirements()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let filters = self.dynamic_expressions_produced();
        let keys = self.stock.keys().iter().map(|key| &key.expr);
        let projected = self.stock.all_projections().flat_map(|node| node.expr()).map(|column| &column.expr);
        apply_expression_roots(keys.chain(projected).chain(&filters), f)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.stock.sort.dynamic_expressions_produced()
    }

    // The stock nodes work out for themselves whether their properties can be kept.
    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        _options: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match <[_; 1]>::try_from(children) {
            Ok([input]) => Ok(self.with_stock(self.stock.with_input(input)?)),
            Err(children) => internal_err!("{NAME} takes one child, not {}", children.len()),
        }
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        self.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.with_stock(self.stock.reset()?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = self.properties().partitioning.partition_count();
        if partition >= partitions {
            return internal_err!("{NAME} has no partition {partition} among its {partitions}");
        }
        let execution = Execution::new(NAME, &self.state, partition, partitions, context);
        let reason_for_cpu = (self.eligibility)(&self.stock, &execution.options)?;
        driver::execute(execution, self.stock.clone(), reason_for_cpu)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.state.metrics.snapshot())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.stock.sort.child_stats_requests(partition.filter(|_| !self.stock.has_merge))
    }

    fn statistics_from_inputs(
        &self,
        input_stats: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let sorted = self.stock.sort.statistics_from_inputs(input_stats, args)?;
        self.stock.nodes.as_slice()[1..]
            .iter()
            .try_fold(sorted, |below, node| node.statistics_from_inputs(&[below], args))
    }

    fn fetch(&self) -> Option<usize> {
        self.stock.fetch
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        self.stock.with_fetch(limit).ok().map(|stock| self.with_stock(stock))
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        if self.stock.fetch.is_some() { CardinalityEffect::LowerEqual } else { CardinalityEffect::Equal }
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        let payload = self.parent_on_cpu.clone().unwrap_or_default().into_bytes();
        crate::exec::marker::Marker::encode(NAME, payload, self.stock_plan(), context)
    }
}
