//! Waits for work without the GIL, and comes up now and then for Ctrl-C and for the progress bar.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::dataframe::DataFrame;
use datafusion::physical_plan::{ExecutionPlan, collect};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::time::timeout;

use crate::error::{Error, OrRaise};
use crate::phase::{Progress, gpu_rows};
use crate::process::runtime;

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// Lets the waiting thread see the plan that is running.
#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Option<Arc<dyn ExecutionPlan>>>>);

impl Watch {
    pub async fn plan(&self, query: &DataFrame) -> Result<Arc<dyn ExecutionPlan>> {
        query.create_physical_plan().await.inspect(|plan| *self.0.lock() = Some(Arc::clone(plan)))
    }

    pub async fn collect(&self, query: DataFrame) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let plan = self.plan(&query).await?;
        Ok((plan.schema(), collect(plan, Arc::new(query.task_ctx())).await?))
    }

    /// The rows that have been sorted on the GPU.
    pub fn gpu_rows(&self) -> usize {
        self.0.lock().as_ref().map_or(0, gpu_rows)
    }
}

/// An exception from a signal's handler or from `progress` drops the work, which cancels it.
///
/// `progress` is called with the phase and the share that is done, each if it is known.
pub fn wait<T: Send + 'static>(
    py: Python<'_>,
    progress: Option<(&Bound<'_, PyAny>, &Watch)>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    let runtime = runtime(py)?;
    // A worker polls it, since one poll may take long.
    let mut task = {
        let _context = runtime.enter();
        SpawnedTask::spawn(work)
    };
    loop {
        if let Ok(joined) = py.detach(|| runtime.block_on(async { timeout(BETWEEN_LOOKS, &mut task).await })) {
            return joined.map_err(|panic| Error::new_err(format!("Internal error: {panic}")))?.or_raise();
        }
        py.check_signals()?;
        if let Some((draw, Watch(plan))) = progress {
            let seen = plan.lock().as_ref().and_then(Progress::of);
            draw.call1((seen.as_ref().map(|seen| seen.phase), seen.and_then(|seen| seen.share())))?;
        }
    }
}
