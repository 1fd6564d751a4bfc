//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, Partitioning, PhysicalExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, ReplaceChildrenOptions,
};

use super::corrected::window_functions;
use super::plan::WindowPlan;
use super::translate::Chain;
use super::{driver, in_parts};
use crate::exec::execution::{Execution, NodeState};
use crate::exec::fallback::Replanner;
use crate::exec::metrics::Nested;
use crate::exec::outputs::SharedOutputs;
use crate::exec::stock::StockNodes;

const NAME: &str = "GpuWindowExec";

/// Computes window functions, the top rows of each group and `DISTINCT ON` on the GPU, or with the stock
/// nodes that it replaced when that is the better choice.
///
/// [`GpuSortRule`](crate::GpuSortRule) creates it. The metrics `gpu_rows` and `cpu_rows` say where the input's
/// rows really went. If it has replaced a repartition, all its partitions must be executed in one process.
#[derive(Clone)]
pub struct GpuWindowExec {
    plan: Arc<WindowPlan>,
    keeps_order: bool,
    properties: Arc<PlanProperties>,
    /// Plans the stock nodes anew for an input that is too large for one pass.
    in_parts: Replanner,
    state: NodeState,
    outputs: Arc<SharedOutputs>,
}

impl GpuWindowExec {
    /// `chain` can end. Unless the node `keeps_order`, its rows come in any order.
    pub(crate) fn new(chain: Chain, keeps_order: bool, in_parts: Replanner) -> Self {
        let stock = StockNodes::from_top(&chain.nodes[chain.nodes.len() - 1], chain.nodes.len());
        let (mut properties, partitions) = (Arc::clone(stock.top().properties()), stock.partition_count());
        let keeps_order = keeps_order || chain.has_sorted_input();
        if chain.mixes_partitions && partitions > 1 {
            Arc::make_mut(&mut properties).partitioning = Partitioning::UnknownPartitioning(partitions);
        }
        if !keeps_order && properties.output_ordering().is_some() {
            let mut known = properties.eq_properties.clone();
            known.clear_orderings();
            Arc::make_mut(&mut properties).set_eq_properties(known);
        }
        let plan = Arc::new(WindowPlan::new(chain, stock, keeps_order));
        Self { plan, keeps_order, properties, in_parts, state: NodeState::default(), outputs: Arc::default() }
    }

    /// For stock nodes that have been a chain before.
    pub(super) fn of_nodes(stock: &StockNodes, keeps_order: bool, in_parts: Replanner) -> Result<Self> {
        let chain = stock.as_slice().iter().try_fold(Chain::over(stock.input()?), Chain::then);
        match chain.map_err(|refusal| internal_datafusion_err!("{NAME} cannot be rebuilt: {}", refusal.0))? {
            chain if chain.can_end() => Ok(Self::new(chain, keeps_order, in_parts)),
            _ => internal_err!("{NAME} cannot end in {}", stock.top().name()),
        }
    }

    #[cfg(feature = "proto")]
    pub(crate) fn decode(payload: &[u8], top: &Arc<dyn ExecutionPlan>, in_parts: Replanner) -> Result<Self> {
        let &[keeps_order, a, b, c, d] = payload else { return internal_err!("a {NAME} is cut short") };
        let stock = StockNodes::from_top(top, u32::from_le_bytes([a, b, c, d]) as usize);
        Self::of_nodes(&stock, keeps_order != 0, in_parts)
    }

    /// The top of the nodes that this one has replaced.
    pub(crate) fn stock_plan(&self) -> &Arc<dyn ExecutionPlan> {
        self.plan.stock.top()
    }

    pub(crate) fn as_nested(&self) -> Nested {
        Nested { metrics: Arc::clone(&self.state.metrics), places_rows: true }
    }

    /// Why rows were left to the CPU, if any were. The wording is for people, and may change.
    pub fn cpu_reason(&self) -> Option<String> {
        self.state.metrics.cpu_reason()
    }

    fn with_stock(&self, top: &Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let stock = StockNodes::from_top(top, self.nodes().len());
        Ok(Arc::new(Self::of_nodes(&stock, self.keeps_order, self.in_parts)?))
    }

    fn nodes(&self) -> &[Arc<dyn ExecutionPlan>] {
        self.plan.stock.as_slice()
    }

    /// All that EXPLAIN shows.
    fn details(&self) -> Vec<(&'static str, String)> {
        let list = |items: Vec<String>| (!items.is_empty()).then(|| format!("[{}]", items.join(", ")));
        let of_nodes = |describe: fn(&dyn ExecutionPlan) -> Option<Vec<String>>| {
            list(self.nodes().iter().filter_map(|node| describe(node.as_ref())).flatten().collect())
        };
        let aggregate = self.nodes().iter().find_map(|node| node.downcast_ref::<AggregateExec>());
        let groups = aggregate.iter().flat_map(|node| node.group_expr().expr()).map(|(key, _)| key.to_string());
        let details = [
            ("wdw", of_nodes(|node| Some(window_functions(node)?.iter().map(|it| it.name().into()).collect()))),
            ("distinct_on", list(groups.collect())),
            ("filter", of_nodes(|node| Some(vec![node.downcast_ref::<FilterExec>()?.predicate().to_string()]))),
            ("fetch", self.plan.chain.fetch.map(|fetch| fetch.to_string())),
            ("input", self.plan.chain.has_sorted_input().then(|| "sorted".into())),
            ("output", Some(if self.keeps_order { "sorted" } else { "any order" }.into())),
            ("cpu_reason", list(Vec::from_iter(self.cpu_reason()))),
        ];
        details.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

impl fmt::Debug for GpuWindowExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct(NAME).field("stock", self.stock_plan()).field("keeps_order", &self.keeps_order).finish()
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
    fn name(&self) -> &str {
        NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.plan.chain.input]
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        self.input_distribution_requirements().into_per_child()
    }

    // Without a repartition of its own, the node must keep the one that it was planned over.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let first_window = self.nodes().iter().find(|node| Chain::is_worth_a_chain(node.as_ref()));
        let required = match (self.plan.chain.input.output_partitioning(), first_window) {
            (partitioning, _) if partitioning.partition_count() == 1 => Distribution::SinglePartition,
            _ if self.plan.chain.mixes_partitions => return self.nodes()[0].input_distribution_requirements(),
            (Partitioning::Hash(keys, _), _) => Distribution::KeyPartitioned(keys.clone()),
            (_, node) => return node.unwrap_or(&self.nodes()[0]).input_distribution_requirements(),
        };
        InputDistributionRequirements::new(vec![required])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        if self.plan.chain.has_sorted_input() { self.nodes()[0].required_input_ordering() } else { vec![None] }
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.plan.chain.has_sorted_input()]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let start = TreeNodeRecursion::Continue;
        self.nodes().iter().try_fold(start, |so_far, node| so_far.visit_sibling(|| node.apply_expressions(f)))
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        _options: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match <[_; 1]>::try_from(children) {
            Ok([input]) => self.with_stock(&self.plan.stock.over(input)?),
            Err(children) => internal_err!("{NAME} takes one child, not {}", children.len()),
        }
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        self.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        self.with_stock(&self.plan.stock.rebuild(Arc::clone(&self.plan.chain.input), |node| node.reset_state())?)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = self.plan.stock.partition_count();
        if partition >= partitions {
            return internal_err!("{NAME} has no partition {partition} among its {partitions}");
        }
        let plan = Arc::clone(&self.plan);
        if plan.chain.mixes_partitions {
            let start = || {
                driver::execute(Execution::new(NAME, &self.state, 0, 1, context), plan, 0..partitions, self.in_parts)
            };
            return self.outputs.take(partition, start);
        }
        let execution = Execution::new(NAME, &self.state, partition, partitions, context);
        match plan.chain.has_sorted_input() {
            true => in_parts::execute(execution, plan),
            false => Ok(driver::execute(execution, plan, partition..partition + 1, self.in_parts)?.remove(0)),
        }
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.state.metrics.snapshot())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition.filter(|_| !self.plan.chain.mixes_partitions))]
    }

    fn statistics_from_inputs(
        &self,
        input_stats: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let is_of_a_share = self.plan.chain.mixes_partitions && self.plan.stock.partition_count() > 1;
        match input_stats.first().filter(|_| !is_of_a_share || args.partition().is_none()) {
            Some(of_input) => {
                let args = StatisticsArgs::new()
                    .with_partition(args.partition().filter(|_| !self.plan.chain.mixes_partitions));
                self.nodes()
                    .iter()
                    .try_fold(Arc::clone(of_input), |below, node| node.statistics_from_inputs(&[below], &args))
            }
            None => Ok(Arc::new(Statistics::new_unknown(&self.schema()))),
        }
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        if self.plan.chain.is_filtered() { CardinalityEffect::LowerEqual } else { CardinalityEffect::Equal }
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        let payload = [&[self.keeps_order.into()][..], &(self.nodes().len() as u32).to_le_bytes()].concat();
        crate::exec::marker::Marker::encode(NAME, payload, self.stock_plan(), context)
    }
}
