//! The source from which the stock nodes read an input that was already started.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::backlog::Backlog;
use crate::exec::batches::{Batches, holding};
use crate::exec::execution::Execution;
use crate::exec::input::Input;
use crate::exec::memory::CloseOnDrop;

/// Stands in for the input under the stock nodes. Each partition can be executed once.
pub struct ReplayExec {
    properties: Arc<PlanProperties>,
    streams: Mutex<BTreeMap<usize, SendableRecordBatchStream>>,
}

impl ReplayExec {
    /// Yields the backlog, and then what is unread of `input`. It adds the rows to `rows`.
    pub fn new(execution: &Execution, backlog: Backlog, input: Input, rows: &Count) -> Self {
        let (plan, is_unordered) =
            (Arc::clone(input.plan()), backlog.0.iter().any(|(partition, _)| partition.is_none()));
        // A fair pool counts the account as a competitor for as long as it is open.
        let close_when_replayed = Arc::new(CloseOnDrop(Arc::clone(&execution.account)));
        let mut sources: BTreeMap<usize, Vec<Batches>> = input.partitions().map(|it| (it, Vec::new())).collect();
        let mut any_partition = input.partitions().cycle();
        for (partition, batches) in backlog.0 {
            let partition = partition.or_else(|| any_partition.next()).unwrap_or_default();
            sources.entry(partition).or_default().push(holding(batches, Arc::clone(&close_when_replayed)));
        }
        input
            .into_unread()
            .into_iter()
            .for_each(|(partition, unread)| sources.entry(partition).or_default().push(unread));

        let streams = sources.into_iter().map(|(partition, sources)| {
            let rows = rows.clone();
            let counted = stream::iter(sources).flatten().inspect_ok(move |batch| rows.add(batch.num_rows()));
            (partition, make_cooperative(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), counted))))
        });
        // With the input's very properties, the stock nodes need not compute theirs again. But TopK
        // stops early on an order of its input, which these rows may have lost.
        let mut properties = Arc::clone(plan.properties());
        if is_unordered {
            Arc::make_mut(&mut properties).set_eq_properties(EquivalenceProperties::new(plan.schema()));
        }
        Self { properties, streams: Mutex::new(streams.collect()) }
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
