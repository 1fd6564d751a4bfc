//! Starts the stock nodes over the rows that an operator gives up.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::Count;
use futures::{StreamExt, TryFutureExt, stream};

use super::backlog::Backlog;
use super::replay::ReplayExec;
use crate::exec::batches::{Batches, holding};
use crate::exec::error::ExecError;
use crate::exec::execution::Execution;
use crate::exec::input::Input;
use crate::exec::metrics::{Nested, PartitionMetrics};
use crate::exec::stock::StockNodes;

type Plan = Arc<dyn ExecutionPlan>;

/// The planner's way to put our nodes among stock ones. It also returns the metrics of those that it has made.
pub type Replanner = fn(Plan, &ConfigOptions) -> Result<(Plan, Vec<Nested>)>;

/// Runs `stock` over the backlog and the unread input, unless `cause` has to end the query.
pub fn fall_back(
    execution: &Execution,
    stock: &StockNodes,
    cause: ExecError,
    backlog: Backlog,
    input: Input,
) -> Result<Batches> {
    let only = fall_back_on(execution, stock, execution.partition..execution.partition + 1, cause, backlog, input)?;
    Ok(stream::iter(only).flatten().boxed())
}

/// The same for each of the output partitions `outputs`.
pub fn fall_back_on(
    execution: &Execution,
    stock: &StockNodes,
    outputs: Range<usize>,
    cause: ExecError,
    backlog: Backlog,
    input: Input,
) -> Result<Vec<Batches>> {
    let Execution { node_name, options, metrics, .. } = execution;
    let reason = match cause {
        ExecError::Declined(reason) => reason,
        ExecError::Gpu(error) if options.fallback => error.to_string().into(),
        ExecError::PoolExhausted(_) if options.fallback => "DataFusion's memory pool has no room to sort in".into(),
        fatal => return Err(fatal.into_query_error(node_name)),
    };
    log::debug!("a {node_name} runs on the CPU: {reason}");
    metrics.record_cpu_reason(reason);

    let plan = stock.over(Arc::new(ReplayExec::new(execution, backlog, input, &metrics.cpu_rows)))?;
    let nodes = StockNodes::from_top(&plan, stock.as_slice().len());
    let adopt = Arc::new(AdoptOnDrop { nodes, metrics: Arc::clone(metrics) });
    Ok(start(execution, &plan, outputs).map(|batches| holding(batches, Arc::clone(&adopt))).collect())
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

/// Runs `stock` with our own nodes among them, which work in parts and can spill. They report where the rows go.
pub fn start_over_in_parts(
    execution: &Execution,
    stock: &StockNodes,
    outputs: Range<usize>,
    backlog: Backlog,
    input: Input,
    replan: Replanner,
) -> Result<Vec<Batches>> {
    let plan = stock.over(Arc::new(ReplayExec::new(execution, backlog, input, &Count::new())))?;
    let (plan, nested) = replan(plan, execution.context.session_config().options())?;
    execution.metrics.nest(nested);
    Ok(start(execution, &plan, outputs).collect())
}

/// Each partition is executed when it is first polled, so that they start side by side.
fn start(execution: &Execution, plan: &Plan, outputs: Range<usize>) -> impl Iterator<Item = Batches> {
    let context = execution.node.backlogs.add(&execution.account, &execution.context);
    outputs.map(move |partition| {
        let (plan, context) = (Arc::clone(plan), Arc::clone(&context));
        async move { plan.execute(partition, context) }.try_flatten_stream().boxed()
    })
}
