//! Sorts of local Parquet files, whose rows are not kept on the host but read again if the GPU gives up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use tempfile::TempDir;

use crate::algorithm::testing::gpu;
use crate::device::DeviceError;
use crate::device::faults::Faulty;
use crate::{GpuSortOptions, GpuSortSessionExt};

const ROWS: i64 = 3000;

struct Bench {
    faulty: &'static Faulty,
    session: SessionContext,
    _folder: TempDir,
}

impl Bench {
    async fn new(device_memory_limit: Option<usize>) -> Self {
        let (faulty, _, device) = Faulty::over(gpu(), 1 << 30, false);
        let options = GpuSortOptions {
            device,
            min_rows: Some(0),
            device_memory_limit,
            parquet_reader: false,
            ..Default::default()
        };
        let config = SessionConfig::new().with_option_extension(options).with_target_partitions(3).with_batch_size(500);
        let state = SessionStateBuilder::new().with_config(config).with_default_features().with_gpu_sort().build();
        let (session, folder) = (SessionContext::new_with_state(state), tempfile::tempdir().unwrap());
        let path = folder.path().display();
        for statement in [
            format!(
                "COPY (SELECT value * 7 % {ROWS} AS k, lpad(value::TEXT, 400) FROM range({ROWS})) TO '{path}/' STORED AS PARQUET"
            ),
            format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{path}/'"),
        ] {
            session.sql(&statement).await.unwrap().collect().await.unwrap();
        }
        Self { faulty, session, _folder: folder }
    }

    async fn sort(&self) -> Arc<dyn ExecutionPlan> {
        let query = self.session.sql("SELECT * FROM t WHERE k % 2 = 0 ORDER BY k").await.unwrap();
        let plan = query.create_physical_plan().await.unwrap();
        let batches = collect(Arc::clone(&plan), self.session.task_ctx()).await.unwrap();
        let keys = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
        assert!(keys.eq((0..ROWS).step_by(2)));
        assert_eq!(metric(&plan, "gpu_rows") + metric(&plan, "cpu_rows"), ROWS as usize / 2);
        plan
    }
}

fn metric(plan: &Arc<dyn ExecutionPlan>, name: &str) -> usize {
    plan.metrics().unwrap().sum_by_name(name).map_or(0, |value| value.as_usize())
}

fn scanned_rows(plan: &Arc<dyn ExecutionPlan>) -> usize {
    plan.children().pop().map_or_else(|| plan.metrics().unwrap().output_rows().unwrap(), scanned_rows)
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_fault_before_the_first_row_the_cpu_sorts_each_row_once() {
    let bench = Bench::new(None).await;
    assert_eq!(scanned_rows(&bench.sort().await), ROWS as usize);
    let (calls, mut read_again) = (bench.faulty.calls(), 0);
    for failing in (0..calls).step_by(2) {
        let fault = || Err(DeviceError::Fault("a test says so".into()));
        bench.faulty.set_hook(move |call, _| if call == failing { fault() } else { Ok(()) });
        read_again += usize::from(scanned_rows(&bench.sort().await) > ROWS as usize);
    }
    assert!(read_again > 10, "{read_again} of {calls}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_that_turns_out_to_be_full_gets_the_rows_again() {
    let (bench, launches) = (Bench::new(None).await, AtomicUsize::new(0));
    let full = || Err(DeviceError::OutOfMemory("a test says so".into()));
    bench
        .faulty
        .set_hook(move |_, name| if name == "launch" && launches.fetch_add(1, Relaxed) == 0 { full() } else { Ok(()) });
    let plan = bench.sort().await;
    assert_eq!([scanned_rows(&plan), metric(&plan, "input_rows"), metric(&plan, "cpu_rows")], [6000, 1500, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_will_not_fit_are_read_once() {
    let plan = Bench::new(Some(1 << 20)).await.sort().await;
    assert!(scanned_rows(&plan) == ROWS as usize && metric(&plan, "sorted_runs") > 1);
}
