//! The threads on which a sort waits for the GPU, so that tokio's own never do.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};

use crate::device::{DeviceError, Tenant};
use crate::sort::{SortError, max_threads};

/// The threads that one of `sorts` sorts running side by side may use. Two overlap work with waits.
pub fn threads_per_sort(sorts: usize) -> usize {
    (max_threads() / sorts.max(1)).max(2)
}

/// Why the device did not produce the output.
pub enum Stop {
    /// The query fails wherever it is sorted.
    Query(DataFusionError),
    /// The device could not do it. The CPU may.
    Unable(SortError),
    /// DataFusion's memory pool has too little room. The stock sort may do with it.
    PoolExhausted(DataFusionError),
    /// The CPU is the better choice. Holds the reason.
    Unprofitable(String),
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        Self::Query(error)
    }
}

impl From<SortError> for Stop {
    fn from(error: SortError) -> Self {
        Self::Unable(error)
    }
}

impl From<DeviceError> for Stop {
    fn from(error: DeviceError) -> Self {
        Self::Unable(error.into())
    }
}

impl From<Stop> for DataFusionError {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Query(error) | Stop::PoolExhausted(error) => error,
            Stop::Unable(error) if error.is_of_size() || matches!(error, SortError::Limit(_)) => {
                Self::ResourcesExhausted(format!("GpuSortExec: {error}"))
            }
            Stop::Unable(error) => Self::Execution(format!("GpuSortExec: {error}")),
            Stop::Unprofitable(reason) => Self::Internal(format!("GpuSortExec gave up late: {reason}")),
        }
    }
}

/// The result of a task, whose panic becomes the caller's.
pub async fn joined<T: 'static>(task: SpawnedTask<T>) -> Result<T> {
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))
}

/// Starts `work` at once on a blocking thread. It must never wait for an input or a consumer:
/// sorts that feed each other would run out of threads.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Stop> + Send + 'static,
) -> impl Future<Output = Result<T, Stop>> + Send + 'static {
    let task = SpawnedTask::spawn_blocking(work);
    async { joined(task).await? }
}

/// [`blocking`], for work that uses the device.
pub fn on_device<T: Send + 'static, Work: FnOnce() -> Result<T, Stop> + Send + 'static>(
    tenant: &Arc<Tenant>,
    work: Work,
) -> impl Future<Output = Result<T, Stop>> + Send + use<T, Work> {
    let tenant = Arc::clone(tenant);
    blocking(move || {
        tenant.check_cancelled()?;
        work().inspect_err(|stop| {
            if let Stop::Unable(SortError::Device(error)) = stop {
                tenant.gpu().report(error);
            }
        })
    })
}
