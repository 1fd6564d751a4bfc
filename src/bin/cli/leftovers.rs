//! Waits until a cancelled query has cleaned up. The Python module uses this file too.
//!
//! Dropping a query only asks its tasks to stop. They remove their files a moment later, on other threads.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use datafusion::execution::runtime_env::RuntimeEnv;

/// An object store may never answer.
const PATIENCE: Duration = Duration::from_secs(30);
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

/// What was in use before a query began.
pub struct Leftovers {
    /// A write holds this until its files are published or removed.
    pub runtime: Arc<RuntimeEnv>,
    holders: usize,
    spill_files: usize,
}

impl Leftovers {
    pub fn before_query(runtime: Arc<RuntimeEnv>) -> Self {
        Self { holders: Arc::strong_count(&runtime), spill_files: spill_files(&runtime), runtime }
    }

    pub fn wait_until_gone(&self) {
        let start = Instant::now();
        while Arc::strong_count(&self.runtime) > self.holders || spill_files(&self.runtime) > self.spill_files {
            if start.elapsed() > PATIENCE {
                return log::warn!(target: "datafusion_gpu_sort", "a cancelled query has not removed its files yet");
            }
            sleep(BETWEEN_LOOKS);
        }
    }
}

fn spill_files(runtime: &RuntimeEnv) -> usize {
    runtime.spilling_progress().active_files_count
}
