//! Hands an execution over to other nodes, with every row that it has not returned.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::metrics::Count;
use futures::{StreamExt, TryFutureExt};

use super::operator::Remainder;
use crate::exec::execution::{Execution, PartitionMetrics};
use crate::exec::runtime::{Batches, batches_of, holding};
use crate::exec::source::{Backlog, HostInput, Inquiry};
use crate::exec::stock::StockNodes;

/// The output partitions `outputs` of the stock nodes, unless the remainder's cause has to end the query.
pub fn fall_back(
    execution: &Execution,
    outputs: Range<usize>,
    Remainder { cause, backlog, stock }: Remainder,
    input: HostInput,
) -> Result<Vec<Batches>> {
    let Execution { node_name, options, metrics, .. } = execution;
    let reason = cause.into_cpu_reason(options).map_err(|fatal| fatal.into_query_error(node_name))?;
    log::debug!("a {node_name} runs on the CPU: {reason}");
    metrics.record_cpu_reason(reason);

    let nodes = stock.over(input.replay(execution, backlog, &metrics.cpu_rows)?)?;
    let streams = start(execution, &nodes, outputs);
    let adopt = Arc::new(AdoptOnDrop { nodes, metrics: Arc::clone(metrics) });
    Ok(streams.into_iter().map(|batches| holding(batches, Arc::clone(&adopt))).collect())
}

/// Stock nodes add metrics as they run, so theirs are taken when their last stream has ended.
struct AdoptOnDrop {
    nodes: StockNodes,
    metrics: Arc<PartitionMetrics>,
}

impl Drop for AdoptOnDrop {
    fn drop(&mut self) {
        self.nodes.as_slice().iter().filter_map(|node| node.metrics()).for_each(|of_node| self.metrics.adopt(&of_node));
    }
}

/// Runs `nodes`, some of which are ours and work in parts. Those of the execution's own kind report where the rows go.
pub fn start_over_in_parts(
    execution: &Execution,
    outputs: Range<usize>,
    nodes: &StockNodes,
    input: HostInput,
) -> Result<Vec<Batches>> {
    let nodes = nodes.over(input.replay(execution, Backlog::default(), &Count::new())?)?;
    for node in nodes.as_slice() {
        if let Some(ours) = Inquiry::ask(node) {
            execution.metrics.nest(Arc::clone(ours.metrics()), node.name() == execution.node_name);
        }
    }
    // Nodes that end in one partition leave the other outputs empty.
    let filled = outputs.start..outputs.end.min(nodes.partition_count());
    let empty = (filled.end..outputs.end).map(|_| batches_of(Vec::new()));
    Ok(start(execution, &nodes, filled).into_iter().chain(empty).collect())
}

/// Each partition is executed when it is first polled, so that they start in parallel.
fn start(execution: &Execution, nodes: &StockNodes, outputs: Range<usize>) -> Vec<Batches> {
    let context = execution.backlogs.add(&execution.account, &execution.context);
    let execute = |partition| {
        let top = Arc::clone(nodes.top());
        let context = Arc::clone(&context);
        async move { top.execute(partition, context) }.try_flatten_stream().boxed()
    };
    outputs.map(execute).collect()
}
