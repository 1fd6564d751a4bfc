//! The rows that were read for the GPU, and now wait for the stock nodes.
//!
//! They reach the stock sorters faster than a scan's, so one may fill a greedy pool before the others start. Under a pool
//! with a limit, a machine without a driver therefore reads nothing ahead. One with a driver reads local Parquet again,
//! if the rows take over an eighth of the pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use super::group::Group;
use super::partitions::Partitions;
use crate::exec::execution::Execution;
use crate::exec::memory::CloseOnDrop;
use crate::exec::runtime::{Batches, holding};
use crate::exec::stock::ReplayExec;

/// Streams that each keep their own rows charged.
#[derive(Default)]
pub struct Backlog(Vec<(Option<usize>, Batches)>);

impl Backlog {
    /// `partition` is that of the input. It is `None` for rows that are no longer in their partitions or their order.
    pub fn push(&mut self, partition: Option<usize>, batches: Batches) {
        self.0.push((partition, batches));
    }

    pub(super) fn after(self, groups: Vec<Group>) -> Self {
        Self(groups.into_iter().map(|group| (group.partition, group.into_stream())).chain(self.0).collect())
    }

    /// A plan that yields the backlog, and then what is unread of `input`. It adds the rows to `rows`.
    pub(super) fn replay(self, execution: &Execution, input: Partitions, rows: &Count) -> Arc<dyn ExecutionPlan> {
        let schema = input.plan().schema();
        let mut properties = Arc::clone(input.plan().properties());
        // TopK stops early on an order of its input, which these rows may have lost.
        if self.0.iter().any(|(partition, _)| partition.is_none()) {
            Arc::make_mut(&mut properties).set_eq_properties(EquivalenceProperties::new(Arc::clone(&schema)));
        }

        // A fair pool counts the account as a competitor for as long as it is open.
        let close_when_replayed = Arc::new(CloseOnDrop(Arc::clone(&execution.account)));
        let mut sources: BTreeMap<usize, Vec<Batches>> = input.range().map(|it| (it, Vec::new())).collect();
        let mut any_partition = input.range().cycle();
        for (partition, batches) in self.0 {
            let partition = partition.or_else(|| any_partition.next()).unwrap_or_default();
            sources.entry(partition).or_default().push(holding(batches, Arc::clone(&close_when_replayed)));
        }
        for (partition, unread) in input.into_unread() {
            sources.entry(partition).or_default().push(unread);
        }

        let streams = sources.into_iter().map(|(partition, sources)| {
            let rows = rows.clone();
            let counted = stream::iter(sources).flatten().inspect_ok(move |batch| rows.add(batch.num_rows()));
            (partition, make_cooperative(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), counted))))
        });
        ReplayExec::plan(properties, streams)
    }
}
