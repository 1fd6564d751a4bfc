//! Writes under GPU faults.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use crate::algorithm::testing::gpu;
use crate::device::faults::Faulty;
use crate::device::{DeviceError, Gpu};
use crate::{GpuSortOptions, GpuSortSessionExt};

const ROWS: i64 = 90;

struct Bench {
    faulty: &'static Faulty,
    gpu: &'static Gpu,
    session: SessionContext,
    partitions: &'static str,
}

impl Bench {
    fn new(partitions: &'static str, fallback: bool) -> Self {
        let (faulty, gpu, device) = Faulty::over(gpu(), 1 << 30, false);
        // Compression would multiply the calls that each test fails in turn, so it has a test of its own.
        let options =
            GpuSortOptions { device, min_rows: Some(0), fallback, compress_pages: false, ..Default::default() };
        let config = SessionConfig::new().with_option_extension(options).with_target_partitions(1).with_batch_size(30);
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1 << 30, 1.0).build_arc().unwrap();
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        Self { faulty, gpu, session: SessionContext::new_with_state(builder.with_gpu_sort().build()), partitions }
    }

    /// Writes three files, whose list the host encodes. They have each row once, or there are none. Returns `gpu_pages`.
    async fn run(&self) -> Result<usize> {
        let store = Arc::new(InMemory::new());
        self.session.register_object_store(ObjectStoreUrl::parse("memory://")?.as_ref(), store.clone());
        let sql = format!(
            "COPY (SELECT value * 7 % {ROWS} AS id, nullif(value % 2, 1)::TEXT, [value], value * 7 % {ROWS} / 30 AS part \
             FROM range({ROWS}) ORDER BY id) TO 'memory:///out/' STORED AS PARQUET {}",
            self.partitions
        );
        let plan = self.session.sql(&sql).await?.create_physical_plan().await?;
        let outcome = collect(Arc::clone(&plan), self.session.task_ctx()).await;

        let mut ids = Vec::new();
        for file in store.list(None).try_collect::<Vec<_>>().await? {
            for batch in ParquetRecordBatchReader::try_new(store.get(&file.location).await?.bytes().await?, 100)? {
                let batch = batch?;
                assert_eq!(batch.column(1).null_count(), batch.num_rows() / 2);
                ids.extend(batch.column(0).as_primitive::<Int64Type>().values().iter().copied());
            }
        }
        assert!(ids.into_iter().eq(0..if outcome.is_ok() { ROWS } else { 0 }));

        // Tasks that were cancelled let go a moment later.
        let start = Instant::now();
        while self.gpu.bytes_in_use() != [0; 3] || self.session.runtime_env().memory_pool.reserved() > 0 {
            assert!(start.elapsed() < Duration::from_secs(20), "{:?} bytes are left", self.gpu.bytes_in_use());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        outcome.map(|_| plan.metrics().unwrap().sum_by_name("gpu_pages").unwrap().as_usize())
    }

    /// Fails every so many driver calls, one in each run. Counts the runs that the host has encoded, and those that failed.
    async fn fail_calls(&self, stride: usize) -> (usize, usize) {
        assert!(self.run().await.unwrap() >= 6);
        let calls = self.faulty.calls();
        let mut on_host = 0;
        let mut errors = 0;
        for failing in (0..calls).step_by(stride) {
            let fault = || Err(DeviceError::Fault("a test says so".into()));
            self.faulty.set_hook(move |call, _| if call == failing { fault() } else { Ok(()) });
            match self.run().await {
                Ok(gpu_pages) => on_host += usize::from(gpu_pages == 0),
                Err(error) => {
                    assert!(error.to_string().contains("a test says so"), "{error}");
                    errors += 1;
                }
            }
        }
        (on_host, errors)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_fault_at_any_point_the_cpu_writes_each_row_once() {
    for partitions in ["", "PARTITIONED BY (part)"] {
        let (on_host, errors) = Bench::new(partitions, true).fail_calls(5).await;
        assert!(on_host > 50 && errors == 0, "{on_host} fallbacks and {errors} errors");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_while_the_device_compresses_is_like_any_other() {
    let usual = Bench::new("", true);
    let bench = Bench::new("", true);
    bench.session.sql("SET gpu_sort.compress_pages = true").await.unwrap();
    usual.run().await.unwrap();
    bench.run().await.unwrap();
    assert!(bench.faulty.calls() > usual.faulty.calls() + 50);
    let (on_host, errors) = bench.fail_calls(17).await;
    assert!(on_host > 15 && errors == 0, "{on_host} fallbacks and {errors} errors");
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_fallback_a_fault_is_an_error_and_leaves_no_file() {
    let (on_host, errors) = Bench::new("", false).fail_calls(23).await;
    assert!(on_host == 0 && errors > 10, "{on_host} fallbacks and {errors} errors");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_that_fills_up_leaves_the_pages_to_the_host() {
    let bench = Bench::new("", true);
    bench.run().await.unwrap();
    // By then the rows are sorted, and the first pages are being encoded.
    let sorted = bench.faulty.calls() * 3 / 4;
    let full = || Err(DeviceError::OutOfMemory("a test says so".into()));
    bench.faulty.set_hook(move |call, name| if call > sorted && name == "allocate" { full() } else { Ok(()) });
    assert_eq!(bench.run().await.unwrap(), 0);
}
