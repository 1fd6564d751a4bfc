//! Resident tables under faults, and the memory that they leave.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::algorithm::testing::gpu;
use crate::device::faults::Faulty;
use crate::device::{DeviceError, Gpu};
use crate::{GpuSortOptions, GpuSortSessionExt, GpuTable};

struct Bench {
    faulty: &'static Faulty,
    gpu: &'static Gpu,
    session: SessionContext,
}

impl Bench {
    async fn new() -> Self {
        let (faulty, gpu, device) = Faulty::over(gpu(), 1 << 30, false);
        let config = SessionConfig::new().with_option_extension(GpuSortOptions {
            device,
            min_rows: Some(0),
            ..Default::default()
        });
        let builder = SessionStateBuilder::new().with_config(config.with_target_partitions(2)).with_default_features();
        let bench = Self { faulty, gpu, session: SessionContext::new_with_state(builder.with_gpu_sort().build()) };
        bench.create().await;
        bench
    }

    async fn create(&self) {
        let rows = "SELECT value * 7 % 200 AS id, repeat('ab', value % 20) AS s FROM range(200)";
        self.session.sql(&format!("CREATE OR REPLACE TABLE gpu.t AS {rows}")).await.unwrap();
    }

    /// Checks the rows, and returns whether the GPU has sorted them.
    async fn sort(&self) -> bool {
        let query = self.session.sql("SELECT * FROM gpu.t WHERE id % 2 = 0 ORDER BY id").await.unwrap();
        let plan = query.create_physical_plan().await.unwrap();
        let batches = collect(Arc::clone(&plan), self.session.task_ctx()).await.unwrap();
        let ids = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
        assert!(ids.eq((0..200).step_by(2)));
        plan.metrics().unwrap().sum_by_name("gpu_rows").unwrap().as_usize() > 0
    }

    async fn resident_columns(&self) -> usize {
        self.session.table_provider("gpu.t").await.unwrap().downcast_ref::<GpuTable>().unwrap().resident_columns().len()
    }

    /// Tasks that were cancelled let go a moment later.
    async fn assert_nothing_is_held(&self) {
        let start = Instant::now();
        while self.gpu.bytes_in_use() != [0; 3] {
            assert!(start.elapsed() < Duration::from_secs(20), "{:?} bytes are left", self.gpu.bytes_in_use());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

fn fault() -> Result<(), DeviceError> {
    Err(DeviceError::Fault("a test says so".into()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_table_frees_its_memory() {
    let bench = Bench::new().await;
    assert!(bench.sort().await && bench.gpu.bytes_in_use()[0] > 200 * (8 + 16));
    bench.session.sql("DROP TABLE gpu.t").await.unwrap();
    bench.assert_nothing_is_held().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_in_the_first_upload_or_later_means_the_cpu_for_one_query() {
    let bench = Bench::new().await;
    assert!(bench.sort().await);
    let mut on_cpu = 0;
    for failing in 0..bench.faulty.calls() {
        bench.create().await;
        bench.assert_nothing_is_held().await;
        for _first_use_and_second in 0..2 {
            bench.faulty.set_hook(move |call, _| if call == failing { fault() } else { Ok(()) });
            on_cpu += usize::from(!bench.sort().await);
            bench.faulty.set_hook(|_, _| Ok(()));
            assert!(bench.sort().await && bench.resident_columns().await == 2);
        }
    }
    assert!(on_cpu > 50, "{on_cpu}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poisoned_context_leaves_an_ordinary_table() {
    let bench = Bench::new().await;
    assert!(bench.sort().await);
    bench.faulty.set_hook(|_, _| fault());
    assert!(!bench.sort().await && !bench.sort().await);
    assert_eq!(bench.resident_columns().await, 0);
    bench.assert_nothing_is_held().await;
}
