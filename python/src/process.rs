//! The threads of this process, and what a child of `fork` may still use.
//!
//! A child has none of its parent's threads, and CUDA does not work in it. It gets a runtime of its own, and sorts on the CPU.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{mem, process};

use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::GpuSortOptions;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Handle, Runtime};

/// The first process of this family that has done any work, or 0.
static FIRST_USER: AtomicU32 = AtomicU32::new(0);
/// With the process that has started it. Invariant: it is locked only under the GIL, so never during a `fork`.
static RUNTIME: Mutex<Option<(u32, Runtime)>> = Mutex::new(None);

/// How long the end of the interpreter waits for threads that are still freeing its arrays.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// Whether the plugin's process-wide state is this process's own. Asking makes it so, if it is nobody's yet.
pub fn owns_the_plugin() -> bool {
    FIRST_USER.compare_exchange(0, process::id(), Relaxed, Relaxed).map_or_else(|user| user == process::id(), |_| true)
}

pub fn runtime(_gil: Python<'_>) -> PyResult<Handle> {
    let mut current = RUNTIME.lock();
    // Dropping a parent's runtime would wait for threads that do not exist.
    mem::forget(current.take_if(|(owner, _)| *owner != process::id()));
    let (_, runtime) = match &mut *current {
        Some(running) => running,
        none => none.insert((process::id(), Runtime::new()?)),
    };
    Ok(runtime.handle().clone())
}

/// For `atexit`. Freeing an array may need the GIL, which a thread cannot take once the interpreter is ending.
#[pyfunction]
pub fn shut_down(py: Python<'_>) {
    // Tasks that Ctrl-C has cancelled a moment ago would warn that the runtime is ending.
    log::set_max_level(log::LevelFilter::Off);
    let own = RUNTIME.lock().take_if(|(owner, _)| *owner == process::id());
    if let Some((_, runtime)) = own {
        py.detach(|| runtime.shutdown_timeout(SHUTDOWN_PATIENCE));
    }
}

/// A value that only the process which made it may use or drop.
pub struct NotInherited<T> {
    owner: u32,
    value: Option<T>,
}

impl<T> NotInherited<T> {
    pub fn new(value: T) -> Self {
        Self { owner: process::id(), value: Some(value) }
    }

    /// `what` names the value for the user.
    pub fn get(&self, what: &str) -> PyResult<&T> {
        self.value.as_ref().filter(|_| self.owner == process::id()).ok_or_else(|| {
            crate::error::Error::new_err(format!(
                "this {what} was made before a fork, so the child cannot use it. Make a new one, \
                 or use multiprocessing's 'spawn' or 'forkserver', whose children also get the GPU"
            ))
        })
    }
}

impl<T> Drop for NotInherited<T> {
    fn drop(&mut self) {
        mem::forget(self.value.take_if(|_| self.owner != process::id()));
    }
}

/// The session's options, switched off in a process that cannot use the GPU.
pub fn options_of(session: &SessionContext) -> GpuSortOptions {
    let options = session.state_ref().read().config_options().extensions.get::<GpuSortOptions>().cloned();
    let mut options = options.unwrap_or_default();
    options.enabled &= owns_the_plugin();
    options
}
