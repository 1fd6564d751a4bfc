//! DataFusion's memory pool and spill files.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;

use crate::harness::*;

const POOL_BYTES: usize = 6 << 20;
const ROW_BYTES: usize = 1000;
const SQL: &str = "SELECT * FROM t ORDER BY k, id";

fn runtime(fair: bool, disk: DiskManagerBuilder) -> Arc<RuntimeEnv> {
    let pool: Arc<dyn MemoryPool> =
        if fair { Arc::new(FairSpillPool::new(POOL_BYTES)) } else { Arc::new(GreedyMemoryPool::new(POOL_BYTES)) };
    RuntimeEnvBuilder::new().with_memory_pool(pool).with_disk_manager_builder(disk).build_arc().unwrap()
}

fn no_disk() -> DiskManagerBuilder {
    DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled)
}

fn session_over(rows: usize, config: SessionConfig, runtime: &Arc<RuntimeEnv>) -> SessionContext {
    let batch = |first: i64| {
        let ids = || first..first + 50;
        let columns: [(_, ArrayRef); 3] = [
            ("id", Arc::new(Int64Array::from_iter_values(ids()))),
            ("k", Arc::new(Int64Array::from_iter_values(ids().map(|id| id * 7919 % 1009)))),
            ("text", Arc::new(StringArray::from(ids().map(|id| format!("{id:0ROW_BYTES$}")).collect::<Vec<_>>()))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let config = config.with_target_partitions(2).with_batch_size(50).with_sort_spill_reservation_bytes(700 << 10);
    let config = config.with_round_robin_repartition(false).with_repartition_file_scans(false);
    let session = session_with_runtime(config, Arc::clone(runtime));
    let partition = |first| (first..rows as i64).step_by(100).map(batch).collect();
    let partitions: Vec<Vec<_>> = vec![partition(0), partition(50)];
    register(&session, "whole", vec![partitions.concat()]);
    register(&session, "t", partitions);
    session
}

fn stock() -> SessionConfig {
    forced_config().set_str("gpu_sort.enabled", "false")
}

fn with_fallback() -> SessionConfig {
    forced_config().set_str("gpu_sort.fallback", "true")
}

/// Also checks that the query leaves no memory charged and no file.
async fn run_under(runtime: &Arc<RuntimeEnv>, rows: usize, config: SessionConfig, sql: &str) -> Result<Outcome> {
    let outcome = try_run(&session_over(rows, config, runtime), sql).await;
    let folders = runtime.disk_manager.temp_dir_paths();
    let files = || folders.iter().map(|folder| folder.read_dir().unwrap().count()).sum::<usize>();
    // Tasks that were cancelled let go a moment later.
    for _ in 0..10_000 {
        if runtime.memory_pool.reserved() + files() == 0 {
            return outcome;
        }
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
    panic!("{} bytes and {} files are left", runtime.memory_pool.reserved(), files());
}

async fn assert_right(outcome: &Outcome, rows: usize, sql: &str) {
    let expected = run_under(&Arc::default(), rows, stock(), sql).await.unwrap();
    let whole = |outcome: &Outcome| concat_batches(&outcome.plan.schema(), &outcome.batches).unwrap();
    assert!(whole(outcome) == whole(&expected), "wrong rows of {rows} from\n{}", outcome.plan_text());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_size_that_stock_finishes_the_plugin_finishes() {
    // From one partition: DataFusion's `RepartitionExec` can deadlock when two of its inputs spill at once.
    let window = "SELECT id, rank() OVER (PARTITION BY k ORDER BY text) FROM whole ORDER BY id";
    let (mut in_core, mut spilled, mut stock_failures) = (0, 0, 0);
    for rows in [100, 1000, 2300, 2700, 3000, 3500, 5500, 7000] {
        for (fair, disk) in [(false, true), (true, true), (false, false), (true, false)] {
            let runtime = runtime(fair, if disk { DiskManagerBuilder::default() } else { no_disk() });
            for sql in [SQL, window].into_iter().take(if rows % 3000 == 1000 && !fair { 2 } else { 1 }) {
                let by_stock = run_under(&runtime, rows, stock(), sql).await;
                stock_failures += usize::from(by_stock.is_err());
                match run_under(&runtime, rows, with_fallback(), sql).await {
                    Ok(outcome) => {
                        assert_right(&outcome, rows, sql).await;
                        assert_eq!(outcome.windows().len(), usize::from(sql == window));
                        assert!(sql != SQL || !disk || outcome.placement() == (rows, 0), "{}", outcome.plan_text());
                        in_core += usize::from(outcome.metric("sorted_runs") == 0);
                        spilled += usize::from(outcome.metric("spilled_rows") >= rows);
                    }
                    Err(error) => assert!(by_stock.is_err(), "{rows} rows, fair {fair}, disk {disk}: {error}"),
                }
            }
        }
    }
    assert!(in_core > 5 && spilled > 3 && stock_failures > 5, "{in_core}, {spilled}, {stock_failures}");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_spills_merge_in_several_passes() {
    let (rows, runtime) = (12_000, runtime(false, DiskManagerBuilder::default().with_max_spill_merge_fan_in(2)));
    let outcome = run_under(&runtime, rows, forced_config(), SQL).await.unwrap();
    assert_right(&outcome, rows, SQL).await;
    assert_eq!(outcome.placement(), (rows, 0));
    assert!(outcome.metric("spill_count") > 3 && outcome.metric("spilled_rows") > rows * 3 / 2);
    assert!(outcome.metric("spilled_bytes") > outcome.metric("spilled_rows") * ROW_BYTES);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_disk_or_with_a_full_one_the_error_is_stocks() {
    let full_disk = || DiskManagerBuilder::default().with_max_temp_directory_size(5 << 20);
    for (disk, words) in [(no_disk as fn() -> _, "DiskManager is disabled"), (full_disk, "max_temp_directory_size")] {
        for config in [stock(), with_fallback(), forced_config()] {
            // Side by side under a full pool, stock sorts fail by chance in other ways.
            let config = config.with_repartition_sorts(false);
            let error = run_under(&runtime(false, disk()), 12_000, config, SQL).await.err().unwrap();
            assert!(error.to_string().contains(words), "{error}");
            assert!(words.starts_with("max") || matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_in_memory_stay_charged_until_they_are_merged() {
    let (rows, runtime) = (8000, runtime_with_pool(1 << 30));
    let session = session_over(rows, forced_config().set_str("gpu_sort.device_memory_limit", "1M"), &runtime);
    // As a key, the text has to go to the device.
    let mut stream = session.sql("SELECT * FROM t ORDER BY k, text").await.unwrap().execute_stream().await.unwrap();
    let mut left = rows;
    while let Some(batch) = stream.try_next().await.unwrap() {
        left -= batch.num_rows();
        let charged = runtime.memory_pool.reserved();
        assert!((left * ROW_BYTES..left * ROW_BYTES + (3 << 20)).contains(&charged), "{charged} for {left} rows");
    }
    assert_eq!((left, runtime.memory_pool.reserved()), (0, 0));
}

/// Notes what else is reserved when the first stock sorter asks for memory.
#[derive(Debug)]
struct FirstSorterPool(GreedyMemoryPool, std::sync::OnceLock<usize>);

impl std::fmt::Display for FirstSorterPool {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl MemoryPool for FirstSorterPool {
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> datafusion::common::Result<()> {
        if reservation.consumer().name().starts_with("ExternalSorter") {
            self.1.get_or_init(|| self.0.reserved());
        }
        self.0.try_grow(reservation, additional)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.0.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.0.shrink(reservation, shrink);
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_a_tight_pool_the_stock_sorters_get_a_scan_and_no_backlog() {
    let (folder, stock) = (tempfile::tempdir().unwrap(), stock_session());
    for file in 0..PARTITIONS {
        let rows = format!("SELECT value * 7919 % 100003 AS k, value FROM range({file}, 100000, {PARTITIONS})");
        run(&stock, &format!("COPY ({rows}) TO '{}/{file}.parquet'", folder.path().display())).await;
    }
    let sql = format!("SELECT * FROM '{}/' ORDER BY k", folder.path().display());
    let expected = run(&stock.enable_url_table(), &sql).await;
    for (pool_bytes, has_backlog) in [(10 << 20, false), (1 << 30, true)] {
        let pool = Arc::new(FirstSorterPool(GreedyMemoryPool::new(pool_bytes), Default::default()));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool.clone()).build_arc().unwrap();
        let config =
            forced_config().set_str("gpu_sort.min_rows", "999999").with_sort_spill_reservation_bytes(100 << 10);
        let outcome = run(&session_with_runtime(config, runtime).enable_url_table(), &sql).await;
        outcome.assert_same_rows(&expected);
        assert_eq!((outcome.placement(), *pool.1.get().unwrap() > 0), ((0, 100_000), has_backlog));
    }
}
