//! The node that runs one of DataFusion's windows on the CPU, with our [corrections](crate::corrections).

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, WindowExpr};

use crate::corrections::{self, correct_window};
use crate::exec::stock::plans_as_stock;

type Plan = Arc<dyn ExecutionPlan>;

/// It is planned and shown as the stock window. Only what is executed differs.
#[derive(Debug)]
pub struct CorrectedWindowExec {
    stock: Plan,
    /// Made when it is first needed, which under a `GpuWindowExec` may be never.
    corrected: OnceLock<Plan>,
}

impl CorrectedWindowExec {
    /// Any other node than a stock window is returned as it is. So is one whose accumulators are being observed.
    pub fn around(node: Plan) -> Plan {
        let is_observed = node.downcast_ref::<BoundedWindowAggExec>().is_some_and(|it| it.state_observer().is_some());
        if is_observed || corrections::window_functions(node.as_ref()).is_none() {
            return node;
        }
        Arc::new(Self { stock: node, corrected: OnceLock::new() })
    }

    pub fn stock_plan(&self) -> &Plan {
        &self.stock
    }

    fn with_stock(&self, stock: Plan) -> Self {
        Self { stock, corrected: OnceLock::new() }
    }
}

/// The stock window within `node`, or else the node itself.
pub fn uncorrected(node: &dyn ExecutionPlan) -> &dyn ExecutionPlan {
    node.downcast_ref::<CorrectedWindowExec>().map_or(node, |corrected| corrected.stock.as_ref())
}

/// `None` unless the node is one of DataFusion's two windows, with or without corrections.
pub fn window_functions(node: &dyn ExecutionPlan) -> Option<&[Arc<dyn WindowExpr>]> {
    corrections::window_functions(uncorrected(node))
}

impl DisplayAs for CorrectedWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)
    }
}

impl ExecutionPlan for CorrectedWindowExec {
    plans_as_stock!();

    fn name(&self) -> &str {
        self.stock.name()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if self.corrected.get().is_none() {
            let corrected = correct_window(&self.stock)?;
            self.corrected.get_or_init(|| corrected);
        }
        self.corrected.wait().execute(partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.corrected.get().unwrap_or(&self.stock).metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.stock.child_stats_requests(partition)
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.stock.statistics_from_inputs(inputs, args)
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        self.stock.cardinality_effect()
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        crate::exec::stock::Marker::encode(self.with_stock(Arc::clone(&self.stock)), &self.stock, context)
    }
}
