//! Work on other threads of the query's runtime.

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};

/// The result of a task, whose panic becomes the caller's.
pub async fn joined<T: 'static>(task: SpawnedTask<T>) -> Result<T> {
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))
}

/// Starts `work` at once on a blocking thread. It must never wait for an input or a consumer.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let task = SpawnedTask::spawn_blocking(work);
    async { joined(task).await? }
}
