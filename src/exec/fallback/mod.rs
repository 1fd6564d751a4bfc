//! Hands an execution over to the stock nodes, with every row that it has not returned.

mod backlog;
mod replay;

use std::sync::Arc;

use datafusion::common::Result;
use futures::StreamExt;

pub use self::backlog::Backlog;
use self::replay::ReplayExec;
use super::batches::Batches;
use super::error::ExecError;
use super::execution::Execution;
use super::input::Input;
use super::stock::StockNodes;

/// Runs `stock` over the backlog and the unread input, unless `cause` has to end the query.
pub fn fall_back(
    execution: &Execution,
    stock: &StockNodes,
    cause: ExecError,
    backlog: Backlog,
    input: Input,
) -> Result<Batches> {
    let Execution { node_name, options, metrics, account, context, .. } = execution;
    let reason = match cause {
        ExecError::Declined(reason) => reason,
        ExecError::Gpu(error) if options.fallback => error.to_string().into(),
        ExecError::PoolExhausted(_) if options.fallback => "DataFusion's memory pool has no room to sort in".into(),
        fatal => return Err(fatal.into_query_error(node_name)),
    };
    log::debug!("a {node_name} runs on the CPU: {reason}");
    metrics.record_cpu_reason(reason);

    let plan = stock.over(Arc::new(ReplayExec::new(execution, backlog, input)))?;
    let batches = plan.execute(execution.partition, execution.node.backlogs.add(account, context))?;
    let started = StockNodes::from_top(&plan, stock.as_slice().len());
    started.as_slice().iter().filter_map(|node| node.metrics()).for_each(|of_node| metrics.adopt(&of_node));
    Ok(batches.boxed())
}
