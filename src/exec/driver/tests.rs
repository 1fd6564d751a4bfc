//! Windows and aggregates under faults and cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::catalog::MemTable;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;

use crate::algorithm::testing::gpu;
use crate::device::faults::Faulty;
use crate::device::{DeviceError, Gpu};
use crate::{GpuSortOptions, GpuSortSessionExt};

const GROUPS: i64 = 40;
const WINDOW: &str = "SELECT id, max(id) OVER (PARTITION BY k ORDER BY id DESC ROWS 1 PRECEDING) FROM t";
const AGGREGATE: &str =
    "SELECT k, percentile_disc(id, 1), array_agg(id ORDER BY id DESC), median(id) FROM t GROUP BY k";

struct Bench {
    faulty: &'static Faulty,
    gpu: &'static Gpu,
    session: SessionContext,
    rows: i64,
    /// Whether a sort takes the window's result.
    is_sorted: bool,
    is_aggregate: bool,
}

fn metric(node: &Arc<dyn ExecutionPlan>, name: &str) -> usize {
    node.metrics().unwrap().sum_by_name(name).unwrap().as_usize()
}

impl Bench {
    fn new(rows: i64, device_cap: usize, fallback: bool) -> Self {
        let (faulty, gpu, device) = Faulty::over(gpu(), device_cap, false);
        let options = GpuSortOptions { device, min_rows: Some(0), fallback, ..Default::default() };
        let config = SessionConfig::new().with_option_extension(options).with_target_partitions(2);
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1 << 30, 1.0).build_arc().unwrap();
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        let session = SessionContext::new_with_state(builder.with_gpu_sort().build());

        let quarter = |first: i64| {
            let column = |of: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((first..rows).step_by(4).map(of)));
            RecordBatch::try_from_iter([("id", column(|id| id) as ArrayRef), ("k", column(|id| id % GROUPS))]).unwrap()
        };
        let table =
            MemTable::try_new(quarter(0).schema(), vec![vec![quarter(0), quarter(1)], vec![quarter(2), quarter(3)]]);
        session.register_table("t", Arc::new(table.unwrap())).unwrap();
        Self { faulty, gpu, session, rows, is_sorted: false, is_aggregate: false }
    }

    async fn plan(&self) -> Arc<dyn ExecutionPlan> {
        let query = if self.is_aggregate { AGGREGATE } else { WINDOW };
        let sql = format!("{query} {}", if self.is_sorted { "ORDER BY id + 1" } else { "" });
        self.session.sql(&sql).await.unwrap().create_physical_plan().await.unwrap()
    }

    /// Checks the rows, and returns the plan that has run.
    async fn run(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.plan().await;
        let mut pairs = Vec::new();
        for batch in collect(Arc::clone(&plan), self.session.task_ctx()).await? {
            let [ids, maxima] = [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
            pairs.extend(ids.iter().copied().zip(maxima.iter().copied()));
        }
        if !self.is_sorted {
            pairs.sort();
        }
        let with_maximum = |id| (id, if id + GROUPS < self.rows { id + GROUPS } else { id });
        match self.is_aggregate {
            true => assert!(pairs.into_iter().eq((0..GROUPS).map(|k| (k, self.rows - GROUPS + k)))),
            false => assert!(pairs.into_iter().eq((0..self.rows).map(with_maximum))),
        }
        Ok(plan)
    }

    /// Tasks that were cancelled let go a moment later.
    async fn assert_nothing_is_held(&self) {
        let start = Instant::now();
        while self.gpu.bytes_in_use() != [0; 3] || self.session.runtime_env().memory_pool.reserved() > 0 {
            assert!(start.elapsed() < Duration::from_secs(20), "{:?} bytes are left", self.gpu.bytes_in_use());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Fails one driver call in each of many runs, and counts the runs that the CPU has finished and those that failed.
    async fn fail_calls(&self, runs: usize) -> (usize, usize) {
        assert_eq!(metric(&self.run().await.unwrap(), "gpu_rows"), self.rows as usize);
        let calls = self.faulty.calls();
        let mut fallbacks = 0;
        let mut errors = 0;
        for failing in (0..calls).step_by(calls.div_ceil(runs)) {
            let fault = || Err(DeviceError::Fault("a test says so".into()));
            self.faulty.set_hook(move |call, _| if call == failing { fault() } else { Ok(()) });
            match self.run().await {
                Ok(plan) => {
                    let cpu_rows = metric(&plan, "cpu_rows");
                    assert_eq!(metric(&plan, "gpu_rows") + cpu_rows, self.rows as usize);
                    if self.is_sorted && cpu_rows > 0 {
                        assert_eq!(metric(plan.children()[0], "cpu_rows"), cpu_rows);
                    }
                    fallbacks += usize::from(cpu_rows > 0);
                }
                Err(error) => {
                    assert!(error.to_string().contains("Exec: the GPU failed: a test says so"), "{error}");
                    errors += 1;
                }
            }
            self.assert_nothing_is_held().await;
        }
        (fallbacks, errors)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_before_the_first_row_means_the_cpu() {
    let (fallbacks, errors) = Bench::new(200, 1 << 30, true).fail_calls(usize::MAX).await;
    assert!(fallbacks > 50 && errors < 15, "{fallbacks} fallbacks and {errors} errors");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_leaves_an_aggregate_to_the_cpu_also_between_parts() {
    let (fallbacks, errors) = Bench { is_aggregate: true, ..Bench::new(200, 1 << 30, true) }.fail_calls(150).await;
    assert!(fallbacks > 50 && errors < 15, "{fallbacks} fallbacks and {errors} errors");
    let (fallbacks, _) = Bench { is_aggregate: true, ..Bench::new(20_000, 1 << 20, true) }.fail_calls(12).await;
    assert!(fallbacks > 2, "{fallbacks}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_in_the_next_operator_means_the_cpu_for_both() {
    let (fallbacks, errors) = Bench { is_sorted: true, ..Bench::new(200, 1 << 30, true) }.fail_calls(usize::MAX).await;
    assert!(fallbacks > 15 && errors == 0, "{fallbacks} fallbacks and {errors} errors");
    let (fallbacks, errors) = Bench { is_sorted: true, ..Bench::new(200, 1 << 30, false) }.fail_calls(40).await;
    assert!(fallbacks == 0 && errors > 20, "{fallbacks} fallbacks and {errors} errors");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_card_sends_the_rows_through_the_host_to_the_next_operator() {
    let bench = Bench { is_sorted: true, ..Bench::new(200, 1 << 30, false) };
    assert_eq!(metric(bench.run().await.unwrap().children()[0], "downloaded_bytes"), 0);
    let calls = bench.faulty.calls();
    let mut detours = 0;
    for first_refused in calls * 3 / 4..calls {
        // Each allocation is tried twice.
        let refused = AtomicUsize::new(0);
        bench.faulty.set_hook(move |call, name| {
            match call >= first_refused && name == "allocate" && refused.fetch_add(1, Relaxed) < 2 {
                true => Err(DeviceError::OutOfMemory("a test says so".into())),
                false => Ok(()),
            }
        });
        let sort = bench.run().await.unwrap();
        assert_eq!(metric(&sort, "gpu_rows"), 200);
        detours += usize::from(metric(sort.children()[0], "downloaded_bytes") > 0);
        bench.assert_nothing_is_held().await;
    }
    assert!(detours > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_fallback_a_fault_is_an_error() {
    let (fallbacks, errors) = Bench::new(200, 1 << 30, false).fail_calls(20).await;
    assert!(fallbacks == 0 && errors > 10, "{fallbacks} fallbacks and {errors} errors");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cpu_takes_over_between_parts() {
    let (fallbacks, _) = Bench::new(20_000, 1 << 20, true).fail_calls(12).await;
    assert!(fallbacks > 2, "{fallbacks}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_is_dropped_lets_go_of_everything() {
    for (device_cap, patience) in
        [1 << 30, 1 << 20].into_iter().flat_map(|cap| [0, 3, 5, 30, 31, 35, 60_000, 60_001, 60_005].map(|it| (cap, it)))
    {
        let bench = Bench {
            is_sorted: patience % 2 == 0,
            is_aggregate: patience % 10 == 5,
            ..Bench::new(20_000, device_cap, false)
        };
        let mut stream = execute_stream(bench.plan().await, bench.session.task_ctx()).unwrap();
        let first = tokio::time::timeout(Duration::from_millis(patience), stream.next()).await;
        assert!(first.map_or(true, |batch| batch.unwrap().is_ok()));
        drop(stream);
        bench.assert_nothing_is_held().await;
    }
}
