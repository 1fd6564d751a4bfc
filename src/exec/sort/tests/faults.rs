//! Queries under faults, cancellation and contention.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, FixedSizeBinaryArray, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch};
use datafusion::catalog::MemTable;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::NamedTempFile;

use crate::algorithm::testing::gpu;
use crate::device::faults::Faulty;
use crate::device::{DeviceError, Gpu};
use crate::{GpuSortOptions, GpuSortSessionExt};

/// In each of two columns, since longer values would stay on the host.
const PAYLOAD_BYTES: usize = 504;

/// The sizes of a query and of its memory, which decide the way that it goes.
#[derive(Clone, Copy, Debug)]
struct Scenario {
    rows: usize,
    /// Whether the second key is a string, which takes several rounds. If not, there is a wide payload.
    strings: bool,
    /// Whether the input is a Parquet file.
    is_file: bool,
    limit: Option<usize>,
    device_cap: usize,
    pool: usize,
    fallback: bool,
    /// Of the driver calls, every so many are tried.
    stride: usize,
}

const IN_CORE: Scenario = Scenario {
    rows: 120,
    strings: true,
    is_file: false,
    limit: None,
    device_cap: 1 << 30,
    pool: 1 << 30,
    fallback: true,
    stride: 1,
};
const OUT_OF_CORE: Scenario = Scenario { rows: 400, strings: false, device_cap: 1 << 20, ..IN_CORE };
const LIMITED: Scenario = Scenario { limit: Some(300), stride: 7, ..OUT_OF_CORE };
/// The input pauses, and is reduced to the limit in parts.
const REDUCED: Scenario = Scenario { rows: 3000, limit: Some(100), stride: 97, ..OUT_OF_CORE };
const SPILLING: Scenario = Scenario { rows: 2400, strings: false, pool: 2600 << 10, stride: 811, ..IN_CORE };
const FILE: Scenario = Scenario { is_file: true, ..IN_CORE };
const FILE_IN_PARTS: Scenario = Scenario { rows: 800, is_file: true, stride: 11, ..OUT_OF_CORE };

struct Bench {
    scenario: Scenario,
    faulty: &'static Faulty,
    gpu: &'static Gpu,
    session: SessionContext,
    runtime: Arc<RuntimeEnv>,
    expected: RecordBatch,
    file: NamedTempFile,
}

struct Outcome {
    batches: Vec<RecordBatch>,
    error: Option<DataFusionError>,
    plan: Arc<dyn ExecutionPlan>,
}

impl Outcome {
    fn metric(&self, name: &str) -> usize {
        let metrics = self.plan.metrics().unwrap();
        metrics.sum(|metric| metric.value().name() == name).map_or(0, |value| value.as_usize())
    }
}

/// The first key has ties and nulls, and the second is distinct.
fn batch(rows: std::ops::Range<usize>, strings: bool) -> RecordBatch {
    let first: Int64Array = rows.clone().map(|row| (row % 5 > 0).then_some(row as i64 % 3)).collect();
    let distinct = || rows.clone().map(|row| row as i64 * 37 % 10_007);
    let text = || distinct().map(|key| format!("{} is the prefix of {key}", key % 2));
    let payload = || distinct().map(|key| key.to_le_bytes().repeat(if strings { 1 } else { PAYLOAD_BYTES / 8 }));
    let second: ArrayRef = match strings {
        true => Arc::new(StringArray::from_iter_values(text())),
        false => Arc::new(Int64Array::from_iter_values(distinct())),
    };
    let payload = || Arc::new(FixedSizeBinaryArray::try_from_iter(payload()).unwrap()) as ArrayRef;
    let columns =
        [("n", Arc::new(first) as _, true), ("s", second, true), ("p", payload(), true), ("q", payload(), true)];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn write_file(file: &NamedTempFile, rows: &RecordBatch) {
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_max_row_group_row_count(Some(40));
    let mut writer = ArrowWriter::try_new(file.as_file(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).and_then(|()| writer.close()).unwrap();
}

impl Bench {
    fn new(scenario: Scenario) -> Self {
        let (faulty, gpu, device) = Faulty::over(gpu(), scenario.device_cap, false);
        let Scenario { fallback, rows, strings, .. } = scenario;
        let options =
            GpuSortOptions { device, min_rows: Some(0), fallback, parquet_reader: true, ..Default::default() };
        let config = SessionConfig::new().with_option_extension(options).with_target_partitions(2).with_batch_size(20);
        // Side by side under a full pool, stock sorts fail by chance.
        let config = config.with_repartition_sorts(scenario.pool > SPILLING.pool);
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(scenario.pool));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap();
        let builder = SessionStateBuilder::new().with_config(config.with_sort_spill_reservation_bytes(400 << 10));
        let session =
            SessionContext::new_with_state(builder.with_runtime_env(Arc::clone(&runtime)).with_gpu_sort().build());

        let whole = batch(0..rows, strings);
        let partition = |first: usize| (first..rows).step_by(40).map(|row| batch(row..row + 20, strings)).collect();
        let table = MemTable::try_new(whole.schema(), vec![partition(0), partition(20)]).unwrap();
        let file = NamedTempFile::with_suffix(".parquet").unwrap();
        if scenario.is_file {
            write_file(&file, &whole);
        } else {
            session.register_table("t", Arc::new(table)).unwrap();
        }

        let keys = [0, 1].map(|column| SortColumn { values: Arc::clone(whole.column(column)), options: None });
        let expected = take_record_batch(&whole, &lexsort_to_indices(&keys, scenario.limit).unwrap()).unwrap();
        Self { scenario, faulty, gpu, session, runtime, expected, file }
    }

    async fn start(&self) -> (Arc<dyn ExecutionPlan>, SendableRecordBatchStream) {
        if !self.session.table_exist("t").unwrap() {
            let options = ParquetReadOptions::new().schema(self.expected.schema_ref());
            self.session.register_parquet("t", self.file.path().to_str().unwrap(), options).await.unwrap();
        }
        let limit = self.scenario.limit.map_or(String::new(), |limit| format!("LIMIT {limit}"));
        // A Boolean first key has no cutoff, which would keep the input from growing.
        let first_keys = if self.scenario.rows == REDUCED.rows { "n IS NOT NULL, n" } else { "n NULLS FIRST" };
        let query = self.session.sql(&format!("SELECT * FROM t ORDER BY {first_keys}, s {limit}")).await.unwrap();
        let plan = query.create_physical_plan().await.unwrap();
        (Arc::clone(&plan), plan.execute(0, self.session.task_ctx()).unwrap())
    }

    /// Whatever rows it returns, also before an error, are the first of the right ones.
    async fn run(&self) -> Outcome {
        let (plan, mut stream) = self.start().await;
        let mut outcome = Outcome { batches: Vec::new(), error: None, plan };
        while let Some(next) = stream.next().await {
            match next {
                Ok(batch) => outcome.batches.push(batch),
                Err(error) => outcome.error = Some(error),
            }
        }
        let rows = concat_batches(&self.expected.schema(), &outcome.batches).unwrap();
        let wanted = if outcome.error.is_some() { rows.num_rows() } else { self.expected.num_rows() };
        assert!(rows == self.expected.slice(0, wanted), "wrong rows in {:?}", self.scenario);
        outcome
    }

    /// Threads that were in a driver call let go a moment after their query has ended.
    async fn assert_all_is_freed(&self) {
        assert_eq!(self.runtime.memory_pool.reserved(), 0);
        let deadline = Instant::now() + Duration::from_secs(60);
        let folders = || self.runtime.disk_manager.temp_dir_paths();
        let files = || folders().iter().map(|folder| folder.read_dir().unwrap().count()).sum::<usize>();
        loop {
            let held = (self.gpu.bytes_in_use(), files());
            if held == ([0; 3], 0) {
                return;
            }
            assert!(Instant::now() < deadline, "{held:?} bytes and files are still held in {:?}", self.scenario);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// The calls to try, from a run without a fault that went the way that its scenario means.
    async fn calls_to_try(&self) -> impl Iterator<Item = usize> + use<> {
        self.faulty.set_hook(|_, _| Ok(()));
        let outcome = self.run().await;
        assert_eq!((outcome.metric("gpu_rows"), outcome.metric("cpu_rows")), (self.scenario.rows, 0));
        assert_eq!(outcome.metric("gpu_decoded_pages") > 0, self.scenario.is_file);
        assert_eq!(outcome.metric("sorted_runs") > 0, self.scenario.rows > IN_CORE.rows);
        assert_eq!(outcome.metric("spill_count") > 0, self.scenario.pool == SPILLING.pool);
        assert_eq!(outcome.metric("limit_reductions") > 0, self.scenario.rows == REDUCED.rows);
        (0..self.faulty.calls()).step_by(self.scenario.stride)
    }
}

fn injected() -> DeviceError {
    DeviceError::Fault("injected".into())
}

fn card_is_full() -> DeviceError {
    DeviceError::OutOfMemory("what another process left".into())
}

async fn fail_each_call(scenario: Scenario) {
    let (bench, mut moved_to_cpu, mut resumed) = (Bench::new(scenario), 0, 0);
    for call in bench.calls_to_try().await {
        // The driver runs out of memory only where it allocates.
        bench.faulty.set_hook(move |number, name| match name {
            _ if number != call => Ok(()),
            "allocate" | "pin" if call % 2 == 0 => Err(card_is_full()),
            _ => Err(injected()),
        });
        let outcome = bench.run().await;
        if let Some(error) = &outcome.error {
            assert!(error.to_string().contains("injected"), "{error} after call {call}");
            assert!(!scenario.fallback || !outcome.batches.is_empty(), "{error} after call {call}");
        }
        moved_to_cpu += usize::from(outcome.metric("cpu_rows") > 0);
        resumed += usize::from(outcome.metric("cpu_rows") > 0 && outcome.metric("gpu_rows") > 0);
        drop(outcome);
        bench.assert_all_is_freed().await;
    }
    assert_eq!(moved_to_cpu > 3, scenario.fallback);
    assert!(resumed > 0 || !scenario.fallback || [IN_CORE.rows, REDUCED.rows].contains(&scenario.rows));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_in_any_call_in_core_loses_nothing() {
    fail_each_call(IN_CORE).await;
    fail_each_call(Scenario { fallback: false, ..IN_CORE }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_in_any_call_out_of_core_loses_nothing() {
    fail_each_call(OUT_OF_CORE).await;
    fail_each_call(LIMITED).await;
    fail_each_call(REDUCED).await;
    fail_each_call(Scenario { fallback: false, stride: 13, ..OUT_OF_CORE }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_while_a_file_is_decoded_loses_nothing() {
    fail_each_call(FILE).await;
    fail_each_call(FILE_IN_PARTS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_while_spilling_loses_nothing() {
    fail_each_call(SPILLING).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_one_failed_allocation_is_tried_again_on_the_device() {
    let bench = Bench::new(Scenario { fallback: false, ..OUT_OF_CORE });
    for failing in (0..).step_by(4) {
        let allocations = Arc::new(AtomicUsize::new(0));
        let seen = Arc::clone(&allocations);
        // Four in a row, since a stream and the pool each try twice.
        bench.faulty.set_hook(move |_, name| {
            match name == "allocate" && (failing..failing + 4).contains(&seen.fetch_add(1, Relaxed)) {
                true => Err(card_is_full()),
                false => Ok(()),
            }
        });
        assert_eq!(bench.run().await.metric("gpu_rows"), OUT_OF_CORE.rows, "allocation {failing}");
        if allocations.load(Relaxed) <= failing {
            break;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_card_that_another_process_fills_at_any_time_means_the_cpu() {
    let bench = Bench::new(Scenario { stride: 23, ..OUT_OF_CORE });
    for call in bench.calls_to_try().await {
        bench.faulty.set_hook(
            move |number, name| if number >= call && name == "allocate" { Err(card_is_full()) } else { Ok(()) },
        );
        assert!(bench.run().await.error.is_none());
        bench.assert_all_is_freed().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poisoned_context_is_never_called_again() {
    for fallback in [true, false] {
        let bench = Bench::new(Scenario { fallback, ..IN_CORE });
        bench.faulty.set_hook(|number, _| if number >= 20 { Err(injected()) } else { Ok(()) });
        assert_eq!(bench.run().await.error.is_none(), fallback);
        bench.assert_all_is_freed().await;

        bench.faulty.set_hook(|_, _| Ok(()));
        let outcome = bench.run().await;
        let reason = outcome.plan.downcast_ref::<crate::GpuSortExec>().unwrap().cpu_reason();
        let reason = if fallback { reason.unwrap() } else { outcome.error.unwrap().to_string() };
        assert!(reason.contains("poisoned") && reason.contains("injected"), "{reason}");
        assert_eq!(bench.faulty.calls(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_stream_during_any_call_stops_the_work_and_frees_everything() {
    let from_memory = [IN_CORE, Scenario { stride: 5, ..OUT_OF_CORE }, Scenario { stride: 1201, ..SPILLING }];
    for scenario in from_memory.into_iter().chain([FILE, Scenario { stride: 37, ..FILE_IN_PARTS }]) {
        let bench = Bench::new(scenario);
        for call in bench.calls_to_try().await {
            let ((reached, is_reached), (resume, is_resumed)) =
                (futures::channel::oneshot::channel(), mpsc::channel::<()>());
            let (reached, is_resumed) = (Mutex::new(Some(reached)), Mutex::new(is_resumed));
            bench.faulty.set_hook(move |number, _| {
                if number >= call {
                    reached.lock().take().map(|reached| reached.send(()));
                    // Returns when the sender is dropped.
                    let _ = is_resumed.lock().recv();
                }
                Ok(())
            });
            let (_plan, stream) = bench.start().await;
            futures::future::select(stream.try_collect::<Vec<_>>(), is_reached).await;
            drop(resume);
            bench.assert_all_is_freed().await;
            // Each job may go on to its next wait.
            assert!(bench.faulty.calls() < call + 200, "{} calls after {call} in {scenario:?}", bench.faulty.calls());
        }
    }
}

#[test]
fn a_runtime_of_one_thread_never_calls_the_driver_itself() {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).enable_time().build().unwrap();
    for scenario in [IN_CORE, OUT_OF_CORE, SPILLING] {
        let (bench, worker, on_worker) = (Bench::new(scenario), thread::current().id(), Arc::new(AtomicUsize::new(0)));
        let seen = Arc::clone(&on_worker);
        for failing in [usize::MAX, 10, 20, 30, 40, 50, 60] {
            let seen = Arc::clone(&seen);
            bench.faulty.set_hook(move |number, _| {
                seen.fetch_add(usize::from(thread::current().id() == worker), Relaxed);
                if number == failing { Err(injected()) } else { Ok(()) }
            });
            let outcome = runtime.block_on(bench.run());
            assert!(failing < usize::MAX || outcome.metric("gpu_rows") == scenario.rows);
        }
        assert_eq!(on_worker.load(Relaxed), 0, "{scenario:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_consumers_and_many_queries_share_a_small_cap() {
    let bench = Bench::new(Scenario { device_cap: 4 << 20, fallback: false, ..OUT_OF_CORE });
    let mut stalled = Vec::new();
    for _ in 0..12 {
        let (_plan, mut stream) = bench.start().await;
        stalled.push((stream.try_next().await.unwrap().unwrap(), stream));
    }
    let outcomes = futures::future::join_all((0..12).map(|_| bench.run())).await;
    assert!(outcomes.iter().all(|outcome| outcome.error.is_none() && outcome.metric("gpu_rows") == 400));
    assert!(outcomes.iter().any(|outcome| outcome.metric("sorted_runs") > 0));
    drop(outcomes);

    for (first, rest) in stalled {
        let batches: Result<Vec<_>> = rest.try_collect().await;
        let batches = [vec![first], batches.unwrap()].concat();
        assert!(concat_batches(&bench.expected.schema(), &batches).unwrap() == bench.expected);
    }
    bench.assert_all_is_freed().await;
}
