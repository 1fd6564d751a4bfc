//! The leaf from which stock nodes read an input that was already started.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use parking_lot::Mutex;

/// Stands in for a node whose streams exist already. Each partition can be executed once.
pub struct ReplayExec {
    properties: Arc<PlanProperties>,
    streams: Mutex<BTreeMap<usize, SendableRecordBatchStream>>,
}

impl ReplayExec {
    /// Given that node's very `properties`, the nodes above need not compute theirs again.
    pub fn plan(
        properties: Arc<PlanProperties>,
        streams: impl IntoIterator<Item = (usize, SendableRecordBatchStream)>,
    ) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { properties, streams: Mutex::new(streams.into_iter().collect()) })
    }
}

impl fmt::Debug for ReplayExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for ReplayExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ReplayExec {
    fn name(&self) -> &str {
        "ReplayExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let stream = self.streams.lock().remove(&partition);
        stream.ok_or_else(|| internal_datafusion_err!("partition {partition} cannot be replayed"))
    }
}
