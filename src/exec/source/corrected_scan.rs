//! The node above a Parquet scan whose readers need our [corrections](crate::corrections).

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::corrections::{correct_readers, needs_corrected_readers};

type Plan = Arc<dyn ExecutionPlan>;

/// It runs a copy of its child with other readers, which report to the child's metrics.
///
/// The child stays DataFusion's own, so that other rules still find it. Its readers could not be replaced in the plan:
/// a scan may make them only when it runs, and one that is sent arrives with new ones.
#[derive(Debug)]
pub struct CorrectedScanExec {
    scan: Plan,
    /// One for all partitions, since they share out its files.
    corrected: OnceLock<Plan>,
}

impl CorrectedScanExec {
    pub fn new(scan: Plan) -> Self {
        Self { scan, corrected: OnceLock::new() }
    }

    /// Puts one above each scan in `plan` that needs one and has none.
    pub fn add_to(plan: Plan) -> Result<Plan> {
        let rewritten = plan.transform_down(|node| {
            if node.is::<Self>() {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            if needs_corrected_readers(&node) {
                return Ok(Transformed::new(Arc::new(Self::new(node)) as Plan, true, TreeNodeRecursion::Jump));
            }
            Ok(Transformed::no(node))
        });
        rewritten.data()
    }

    pub fn stock_plan(&self) -> &Plan {
        &self.scan
    }
}

impl DisplayAs for CorrectedScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for CorrectedScanExec {
    fn name(&self) -> &str {
        "CorrectedScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.scan.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.scan]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [scan] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::new(scan)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if self.corrected.get().is_none() {
            let corrected = correct_readers(Arc::clone(&self.scan), &context)?;
            self.corrected.get_or_init(|| corrected);
        }
        self.corrected.wait().execute(partition, context)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let [of_scan] = take_function_args(self.name(), inputs)?;
        Ok(Arc::clone(of_scan))
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        crate::exec::stock::Marker::encode(Self::new(Arc::clone(&self.scan)), &self.scan, context)
    }
}
