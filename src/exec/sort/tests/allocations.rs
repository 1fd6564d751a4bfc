//! Holds the memory that a query really has against what it has charged to the pool.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;

use crate::algorithm::testing::{gpu, gpu_ordinal, is_alone};
use crate::device::faults::Faulty;
use crate::{GpuSortOptions, GpuSortSessionExt};

const INPUT_BYTES: usize = 96 << 20;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: by the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: by the caller's contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The most bytes that were allocated and not charged, and the query's `gpu_rows`.
async fn largest_excess(value_bytes: usize, batch_bytes: usize, min_rows: usize) -> (usize, usize) {
    let (_, gpu, device) = Faulty::over(gpu(), 1 << 30, false);
    let options = GpuSortOptions { device, min_rows: Some(min_rows), ..Default::default() };
    let config = SessionConfig::new().with_option_extension(options).with_target_partitions(1);
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(1 << 30, 1.0).build_arc().unwrap();
    let state =
        SessionStateBuilder::new().with_config(config.with_batch_size(1000)).with_runtime_env(Arc::clone(&runtime));
    let session = SessionContext::new_with_state(state.with_default_features().with_gpu_sort().build());
    let rows = INPUT_BYTES / value_bytes;
    let sql = format!(
        "SELECT * FROM (SELECT value, lpad(CAST(value AS TEXT), {value_bytes}) AS s FROM range({rows})) ORDER BY s DESC"
    );
    let query = session.sql(&sql).await.unwrap();
    let (context, plan) = (query.task_ctx(), query.create_physical_plan().await.unwrap());
    // The source has its batch size from planning, so only the output's batches are large.
    let config = context.session_config().clone().with_batch_size(batch_bytes / value_bytes);
    let mut batches = plan.execute(0, Arc::new(context.with_session_config(config))).unwrap();

    let before = HEAP_BYTES.load(Relaxed);
    let excess = move || {
        let [_, pooled, on_device] = gpu.bytes_in_use();
        let emulated = if gpu_ordinal().is_none() { on_device } else { 0 };
        (HEAP_BYTES.load(Relaxed) + pooled).saturating_sub(before + emulated + runtime.memory_pool.reserved())
    };
    let (finished, is_finished) = std::sync::mpsc::channel::<()>();
    let watcher = thread::spawn(move || {
        let mut samples = Vec::new();
        while is_finished.recv_timeout(Duration::from_millis(2)).is_err() {
            samples.push(excess());
        }
        // The figures of one sample are not read at one instant, so an excess must last to count.
        samples.windows(10).filter_map(|window| window.iter().min().copied()).max().unwrap()
    });
    while let Some(batch) = batches.try_next().await.unwrap() {
        drop(batch);
        // A slow consumer lets the chunks in flight pile up.
        tokio::time::sleep(Duration::from_millis(batch_bytes as u64 >> 18)).await;
    }
    finished.send(()).unwrap();
    (watcher.join().unwrap(), plan.metrics().unwrap().sum_by_name("gpu_rows").unwrap().as_usize())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pool_is_charged_for_what_is_allocated() {
    if !is_alone() {
        return;
    }
    for (case, value_bytes, batch_bytes, min_rows) in [
        ("large chunks from the device", 400, 40 << 20, 0),
        ("large chunks from the host", 4000, 40 << 20, 0),
        ("a fallback's backlog", 400, 400 << 10, usize::MAX),
    ] {
        let (excess, gpu_rows) = largest_excess(value_bytes, batch_bytes, min_rows).await;
        assert_eq!(gpu_rows, if min_rows == 0 { INPUT_BYTES / value_bytes } else { 0 });
        assert!(excess < INPUT_BYTES / 6, "{case}: {excess} bytes are not charged");
    }
}
