//! The node that says in `EXPLAIN` why an ordered aggregate has stayed DataFusion's.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use crate::exec::stock::plans_as_stock;

type Plan = Arc<dyn ExecutionPlan>;

/// It is planned, executed and sent as the aggregate's last stage.
#[derive(Debug)]
pub struct KeptAggregateExec {
    pub stock: Plan,
    pub reason: String,
}

impl KeptAggregateExec {
    fn with_stock(&self, stock: Plan) -> Self {
        Self { stock, reason: self.reason.clone() }
    }
}

impl DisplayAs for KeptAggregateExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)?;
        match format {
            DisplayFormatType::Default | DisplayFormatType::Verbose => {
                write!(f, ", aggregate_on_cpu=[{}]", self.reason)
            }
            DisplayFormatType::TreeRender => writeln!(f, "aggregate_on_cpu=[{}]", self.reason),
        }
    }
}

impl ExecutionPlan for KeptAggregateExec {
    plans_as_stock!();

    fn name(&self) -> &str {
        self.stock.name()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.stock.execute(partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.stock.metrics()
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
        context.encode_child(&self.stock).map(Some)
    }
}
