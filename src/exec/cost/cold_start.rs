//! The cost of starting a GPU, which a process pays once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::runtime::Handle;

use crate::device::{DeviceChoice, fleet};

/// 0.3 s for the CUDA context, and the rest to load kernels and grow the pools.
const COLD_START: f64 = 500e6;

/// What a warm GPU would have saved the operators that found it cold.
static MISSED_SAVINGS: AtomicU64 = AtomicU64::new(0);

/// The time until `device` can work.
pub fn time_to_start(device: DeviceChoice) -> f64 {
    if fleet::opened(device).is_none() { COLD_START } else { 0.0 }
}

/// Once operators have missed as much as the start costs, this starts the GPU in the background for later ones.
pub fn record_missed_savings(device: DeviceChoice, savings: f64) {
    let missed = MISSED_SAVINGS.fetch_add(savings as u64, Relaxed) + savings as u64;
    // The task is not tied to this query, which may end first. A runtime waits for it when it shuts down.
    if let Ok(runtime) = Handle::try_current()
        && missed as f64 > COLD_START
        && MISSED_SAVINGS.swap(0, Relaxed) > 0
    {
        runtime.spawn_blocking(move || fleet::open(device).is_ok());
    }
}
