//! The threads that wait for the GPU.

use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock};
use std::thread::available_parallelism;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::device::{DeviceError, GpuClient};
use crate::table::error::{TableError, TableResult};

/// The threads that are worth giving to copies. Sixteen are as fast as the host's memory.
pub fn max_threads() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, NonZero::get));
    CORES.min(16)
}

/// The pool that all blocking callers share. `None` if the system has refused its threads.
fn shared_pool() -> Option<&'static ThreadPool> {
    static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        ThreadPoolBuilder::new()
            .num_threads(max_threads())
            .thread_name(|index| format!("gpu-sort-{index}"))
            .build()
            .ok()
    });
    POOL.as_ref()
}

/// Runs `work` on each item, on the shared pool. The work must never wait.
pub fn in_parallel<T: Send, U: Send, E: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<U, E> + Sync + Send,
) -> Result<Vec<U>, E> {
    match (items.len() > 1).then(shared_pool).flatten() {
        Some(pool) => pool.install(|| items.into_par_iter().with_max_len(1).map(work).collect()),
        None => items.into_iter().map(work).collect(),
    }
}

type Work = Box<dyn FnOnce() + Send>;

/// Where one operator's blocking work runs.
#[derive(Clone)]
pub struct Threads {
    client: Arc<GpuClient>,
    count: usize,
    spawn: Arc<dyn Fn(Work) + Send + Sync>,
}

impl Threads {
    /// A transfer gives `spawn` up to `count` pieces of work at a time.
    pub fn new(client: &Arc<GpuClient>, count: usize, spawn: impl Fn(Work) + Send + Sync + 'static) -> Self {
        Self { client: Arc::clone(client), count, spawn: Arc::new(spawn) }
    }

    /// The shared pool, or the calling thread if the work is too small to share.
    pub fn shared(client: &Arc<GpuClient>, is_small: bool) -> Self {
        match (!is_small).then(shared_pool).flatten() {
            Some(pool) => Self::new(client, max_threads(), |work| pool.spawn(work)),
            None => Self::new(client, 1, |work| work()),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Starts `work` at once. Its panic becomes that of whoever awaits it.
    ///
    /// It may wait for the GPU, but never for an input or a consumer: operators that feed each other
    /// would run out of threads.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> TableResult<T> + Send + 'static,
    ) -> BoxFuture<'static, TableResult<T>> {
        let (client, (sender, receiver)) = (Arc::clone(&self.client), oneshot::channel());
        let checked = move || {
            client.check_cancelled()?;
            work().inspect_err(|error| {
                if let TableError::Device(error) = error {
                    client.gpu().report(error);
                }
            })
        };
        // All that the work owns is dropped before its result is sent.
        (self.spawn)(Box::new(move || drop(sender.send(panic::catch_unwind(AssertUnwindSafe(checked))))));
        let outcome = receiver.map(|received| match received {
            Ok(finished) => finished.unwrap_or_else(|payload| panic::resume_unwind(payload)),
            Err(oneshot::Canceled) => Err(DeviceError::Cancelled.into()),
        });
        outcome.boxed()
    }
}
