//! Waits for work without the GIL, and comes up now and then for Ctrl-C and for the progress bar.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::dataframe::DataFrame;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::time::timeout;

use crate::error::{Error, OrRaise};
use crate::leftovers::Leftovers;
use crate::phase::ProgressLine;
use crate::placement::Placement;
use crate::process::runtime;

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// Lets the waiting thread see the plan that is running.
#[derive(Clone)]
pub struct Watch {
    plan: Arc<Mutex<Option<Arc<dyn ExecutionPlan>>>>,
    leftovers: Arc<Leftovers>,
}

impl Watch {
    pub fn new(session: &SessionContext) -> Self {
        // Other threads' queries hold the session's runtime. Only this one will hold the copy.
        let runtime = Arc::new(RuntimeEnv::clone(&session.runtime_env()));
        Self { plan: Arc::default(), leftovers: Arc::new(Leftovers::before_query(runtime)) }
    }

    async fn plan(&self, query: &DataFrame) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
        let plan = query.create_physical_plan().await?;
        *self.plan.lock() = Some(Arc::clone(&plan));
        Ok((plan, Arc::new(query.task_ctx().with_runtime(self.runtime()))))
    }

    pub async fn collect(&self, query: DataFrame) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let (plan, context) = self.plan(&query).await?;
        Ok((plan.schema(), collect(plan, context).await?))
    }

    pub async fn stream(&self, query: DataFrame) -> Result<SendableRecordBatchStream> {
        let (plan, context) = self.plan(&query).await?;
        execute_stream(plan, context)
    }

    pub fn placement(&self) -> Placement {
        self.plan.lock().as_ref().map(Placement::of).unwrap_or_default()
    }

    /// Work that holds this is waited for after a cancellation.
    pub fn runtime(&self) -> Arc<RuntimeEnv> {
        Arc::clone(&self.leftovers.runtime)
    }

    /// Blocks until the query, which has been dropped, has removed its files.
    pub fn clean_up(&self) {
        // A plan's nodes own some of its tasks.
        let plan = self.plan.lock().take();
        drop(plan);
        self.leftovers.wait_until_gone();
    }
}

/// An exception from a signal's handler cancels the work. It is raised when the work has cleaned up.
pub fn wait<T: Send + 'static>(
    py: Python<'_>,
    watch: Option<&Watch>,
    shows_progress: bool,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    let runtime = runtime(py)?;
    // A worker polls it, since one poll may take long.
    let mut task = {
        let _context = runtime.enter();
        SpawnedTask::spawn(work)
    };
    let mut line = ProgressLine::start();
    loop {
        if let Ok(joined) = py.detach(|| runtime.block_on(async { timeout(BETWEEN_LOOKS, &mut task).await })) {
            return joined.map_err(|panic| Error::new_err(format!("Internal error: {panic}")))?.or_raise();
        }
        if let Some(watch) = watch.filter(|_| shows_progress) {
            line.draw(watch.plan.lock().as_ref());
        }
        if let Err(exception) = py.check_signals() {
            py.detach(move || {
                drop(task);
                watch.into_iter().for_each(Watch::clean_up);
            });
            return Err(exception);
        }
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let joined = SpawnedTask::spawn_blocking(work).join_unwind().await;
    joined.map_err(|error| datafusion::common::DataFusionError::ExecutionJoin(Box::new(error)))
}
