//! An execution that has chosen the GPU.

use std::ops::Deref;
use std::sync::Arc;

use datafusion::common::runtime::trace_block;
use tokio::runtime::Handle;

use super::error::{ExecError, ExecResult};
use super::state::{CancelOnDrop, Execution};
use crate::device::{Gpu, GpuClient, Stream, Workspace, fleet};
use crate::exec::runtime::blocking;
use crate::table::{TableResult, Threads};

/// An [`Execution`] with a GPU. Dropping its last clone stops the work that is still going on there.
#[derive(Clone)]
pub struct GpuExecution {
    execution: Arc<Execution>,
    pub client: Arc<GpuClient>,
    /// The runtime's blocking threads, so that its workers never wait for the GPU.
    pub threads: Threads,
    _cancel: Arc<CancelOnDrop>,
}

impl GpuExecution {
    /// Fails if it is known, without starting the GPU, that the CPU will have to take over.
    pub fn check_available(execution: &Execution) -> ExecResult<()> {
        runtime()?;
        match fleet::opened(execution.options.device) {
            Some(Err(unavailable)) if execution.options.fallback => Err(unavailable.into()),
            _ => Ok(()),
        }
    }

    /// On the device that the options name. It starts that device if it is cold.
    pub async fn open(execution: &Arc<Execution>) -> ExecResult<Self> {
        runtime()?;
        let in_use = execution.client.lock().upgrade();
        if let Some(cancel) = in_use {
            return Self::with_client(execution, cancel);
        }
        let options = execution.options.clone();
        let client = match fleet::opened(options.device) {
            Some(Ok(_)) => options.open_client()?,
            Some(Err(unavailable)) => return Err(unavailable.into()),
            None => blocking(move || Ok(options.open_client())).await??,
        };
        Self::new(execution, client)
    }

    /// On the GPU where the input lies.
    pub fn on(execution: &Arc<Execution>, gpu: &'static Gpu) -> ExecResult<Self> {
        Self::new(execution, GpuClient::new(gpu, execution.options.memory_limits()))
    }

    fn new(execution: &Arc<Execution>, client: Arc<GpuClient>) -> ExecResult<Self> {
        let cancel = Arc::new(CancelOnDrop(client));
        *execution.client.lock() = Arc::downgrade(&cancel);
        Self::with_client(execution, cancel)
    }

    fn with_client(execution: &Arc<Execution>, cancel: Arc<CancelOnDrop>) -> ExecResult<Self> {
        let client = Arc::clone(&cancel.0);
        let runtime = runtime()?;
        let elapsed_compute = execution.metrics.baseline.elapsed_compute().clone();
        let threads = Threads::new(&client, execution.thread_count(), move |work| {
            let elapsed_compute = elapsed_compute.clone();
            runtime.spawn_blocking(trace_block(move || {
                let _timer = elapsed_compute.timer();
                work();
            }));
        });
        Ok(Self { execution: Arc::clone(execution), client, threads, _cancel: cancel })
    }

    /// Runs `work` on a blocking thread, with a new stream and workspace.
    pub async fn with_stream<T: Send + 'static>(
        &self,
        work: impl FnOnce(Stream) -> TableResult<T> + Send + 'static,
    ) -> ExecResult<T> {
        let workspace = Workspace::open_ended(&self.client);
        Ok(self.threads.run(move || work(Stream::new(&workspace)?)).await?)
    }
}

fn runtime() -> ExecResult<Handle> {
    Handle::try_current().map_err(|_| ExecError::Declined("the query does not run on a tokio runtime".into()))
}

impl Deref for GpuExecution {
    type Target = Execution;

    fn deref(&self) -> &Execution {
        &self.execution
    }
}
