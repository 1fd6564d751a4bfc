//! What `datafusion-proto` encodes in place of one of our nodes.
//!
//! A node travels as a marker above the stock nodes that it stands for. DataFusion encodes those
//! itself, so keys keep their ties to subqueries and dynamic filters, which a codec cannot see.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::proto::ExecutionPlanEncodeCtx;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_proto::protobuf::PhysicalPlanNode;

#[derive(Debug)]
pub struct Marker {
    /// Our node, from which the codec takes what the stock nodes do not say.
    pub node: Arc<dyn ExecutionPlan>,
    stock_top: Arc<dyn ExecutionPlan>,
}

impl Marker {
    pub fn encode(
        node: impl ExecutionPlan,
        stock_top: &Arc<dyn ExecutionPlan>,
        context: &ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<PhysicalPlanNode>> {
        let marker: Arc<dyn ExecutionPlan> = Arc::new(Self { node: Arc::new(node), stock_top: Arc::clone(stock_top) });
        context.encode_child(&marker).map(Some)
    }
}

impl DisplayAs for Marker {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Marker {
    fn name(&self) -> &str {
        self.node.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock_top.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.stock_top]
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("this node exists only to be encoded")
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.stock_top.execute(partition, context)
    }
}
