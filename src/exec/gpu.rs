//! An execution that has chosen the GPU, and the reading that leads to that choice.

use std::ops::Deref;
use std::sync::Arc;

use datafusion::common::runtime::trace_block;
use tokio::runtime::Handle;

use super::cost::{CostModel, Verdict, Workload};
use super::error::{ExecError, ExecResult};
use super::execution::Execution;
use super::input::{BufferedInput, Input};
use super::tasks::blocking;
use crate::device::{Gpu, GpuClient, fleet};
use crate::table::Threads;

/// The CPU finishes so few rows in less than the fixed cost of a trip, so they are not even read to be weighed.
const FEW_ROWS: usize = 1000;

/// An [`Execution`] with a GPU. Dropping it stops the work that is still going on there.
pub struct GpuExecution {
    execution: Arc<Execution>,
    pub client: Arc<GpuClient>,
    /// The runtime's blocking threads, so that its workers never wait for the GPU.
    pub threads: Threads,
}

impl GpuExecution {
    /// Reads `input` into `buffered` until the GPU is the better choice, and opens it.
    pub async fn choose(
        execution: &Arc<Execution>,
        workload: &dyn Workload,
        input: &mut Input,
        buffered: &mut BufferedInput,
    ) -> ExecResult<Self> {
        let options = &execution.options;
        runtime()?;
        if let Some(Err(unavailable)) = fleet::opened(options.device)
            && options.fallback
        {
            return Err(unavailable.into());
        }
        if options.min_rows.is_none() && input.has_at_most(FEW_ROWS) {
            return Err(ExecError::Declined("the CPU is faster for so few rows".into()));
        }
        // Rows that are read ahead change how the stock sorters share a pool. So ask first whether that can lead anywhere.
        if options.fallback && !execution.account.is_unbounded() && Gpu::check_driver(options.device).is_err() {
            return Self::open(execution).await;
        }
        let cost = CostModel { options, workload, side_by_side: execution.side_by_side };
        if !read_until_it_pays(&cost, input, buffered).await? {
            return Err(ExecError::Declined(cost.decline(buffered.size, input.rows_read())));
        }
        Self::open(execution).await
    }

    pub async fn open(execution: &Arc<Execution>) -> ExecResult<Self> {
        let (options, runtime) = (&execution.options, runtime()?);
        let client = match (fleet::opened(options.device), options.clone()) {
            (Some(Ok(_)), options) => options.open_client(),
            (Some(Err(unavailable)), _) => Err(unavailable),
            (None, options) => blocking(move || Ok(options.open_client())).await?,
        }?;
        let elapsed_compute = execution.metrics.baseline.elapsed_compute().clone();
        let threads = Threads::new(&client, execution.thread_count(), move |work| {
            let elapsed_compute = elapsed_compute.clone();
            runtime.spawn_blocking(trace_block(move || {
                let _timer = elapsed_compute.timer();
                work();
            }));
        });
        Ok(Self { execution: Arc::clone(execution), client, threads })
    }
}

fn runtime() -> ExecResult<Handle> {
    Handle::try_current().map_err(|_| ExecError::Declined("the query does not run on a tokio runtime".into()))
}

/// Returns false if the CPU is the better choice.
async fn read_until_it_pays(cost: &CostModel<'_>, input: &mut Input, buffered: &mut BufferedInput) -> ExecResult<bool> {
    loop {
        let verdict = cost.verdict(buffered.size, input.rows_read());
        if verdict != Verdict::NotYet {
            return Ok(verdict == Verdict::Gpu);
        }
        let Some(group) = input.next().await? else { return Ok(false) };
        buffered.push(group);
        if buffered.try_charge().is_err() {
            // The pool is full, and nothing tells how much is to come. If one poolful pays, the whole input does.
            return Ok(cost.reaches_min_rows(input.rows_read()) && cost.pays_when_warm(buffered.size));
        }
    }
}

impl Deref for GpuExecution {
    type Target = Execution;

    fn deref(&self) -> &Execution {
        &self.execution
    }
}

impl Drop for GpuExecution {
    fn drop(&mut self) {
        self.client.cancel();
    }
}
