//! The source from which the stock sort reads an input that was already started.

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

use super::input::{Group, Input};
use super::{Batches, batches_of};

/// The rows that were read from the input.
pub enum Taken {
    Groups(Vec<Arc<Group>>),
    /// No longer in their partitions or their order.
    Mixed(Vec<Batches>),
}

/// Stands in for the input under the stock nodes. Each partition can be executed once.
pub struct ReplayExec {
    properties: Arc<PlanProperties>,
    streams: Mutex<BTreeMap<usize, SendableRecordBatchStream>>,
}

impl ReplayExec {
    /// Yields what was `taken` from `input`, which reads `plan`, and then what is unread. It counts the `rows`.
    pub fn new(plan: &Arc<dyn ExecutionPlan>, input: Input, taken: Taken, rows: &Count) -> Self {
        let partitions = input.partitions.clone();
        let mut sources: BTreeMap<usize, Vec<Batches>> = partitions.clone().map(|it| (it, Vec::new())).collect();
        let (mut any_partition, mut is_mixed) = (partitions.cycle(), false);
        let mut add = |partition: Option<usize>, batches| {
            is_mixed |= partition.is_none();
            let partition = partition.or_else(|| any_partition.next()).unwrap_or_default();
            sources.entry(partition).or_default().push(batches);
        };
        match taken {
            Taken::Groups(groups) => {
                groups.into_iter().for_each(|it| add(it.partition(), batches_of(it.batches.clone())))
            }
            Taken::Mixed(streams) => streams.into_iter().for_each(|batches| add(None, batches)),
        }
        input.into_unread().into_iter().for_each(|(partition, batches)| add(Some(partition), batches));

        let streams = sources.into_iter().map(|(partition, sources)| {
            let rows = rows.clone();
            let counted = stream::iter(sources).flatten().inspect_ok(move |batch| rows.add(batch.num_rows()));
            (partition, make_cooperative(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), counted))))
        });
        // With the input's very properties, the stock nodes need not compute theirs again. But TopK
        // stops early on an order that mixed rows no longer have.
        let mut properties = Arc::clone(plan.properties());
        if is_mixed {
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
