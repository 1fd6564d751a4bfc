//! Sessions and query runs.

use std::borrow::Borrow;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{SortColumn, concat, lexsort_to_indices, take_arrays};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::catalog::MemTable;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_gpu_sort::{GpuAggregateExec, GpuSortExec, GpuSortOptions, GpuSortSessionExt, GpuWindowExec, warm_up};

use crate::generate::decode;

pub const PARTITIONS: usize = 4;

pub fn device() -> String {
    std::env::var("GPU_SORT_TEST_DEVICE").unwrap_or_else(|_| "emulator".into())
}

pub fn stock_config() -> SessionConfig {
    SessionConfig::new().with_target_partitions(PARTITIONS).with_information_schema(true)
}

/// Every sort goes to the device, and fails if it cannot.
pub fn forced_config() -> SessionConfig {
    stock_config()
        .with_option_extension(GpuSortOptions::default())
        .set_str("gpu_sort.device", &device())
        .set_str("gpu_sort.min_rows", "0")
        .set_str("gpu_sort.fallback", "false")
}

/// The plugin on a machine without a GPU.
pub fn cpu_config() -> SessionConfig {
    stock_config().with_option_extension(GpuSortOptions::default()).set_str("gpu_sort.device", "999")
}

/// The device is warm, and the cost model decides.
pub fn warm_config() -> SessionConfig {
    let config = forced_config().set_str("gpu_sort.min_rows", "auto");
    warm_up(config.options().extensions.get::<GpuSortOptions>().unwrap().device).unwrap();
    config
}

/// What a user has who has set nothing, once the device is warm.
pub fn default_config() -> SessionConfig {
    warm_config().set_str("gpu_sort.fallback", "true")
}

pub fn is_forced(config: &SessionConfig) -> bool {
    config.options().extensions.get::<GpuSortOptions>().unwrap().min_rows == Some(0)
}

pub fn stock_session() -> SessionContext {
    SessionContext::new_with_config(stock_config())
}

pub fn session(config: SessionConfig) -> SessionContext {
    session_with_runtime(config, Arc::default())
}

pub fn session_with_runtime(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> SessionContext {
    let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    SessionContext::new_with_state(builder.with_gpu_sort().build())
}

pub fn runtime_with_pool(bytes: usize) -> Arc<RuntimeEnv> {
    RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0).build_arc().unwrap()
}

pub fn batch(columns: Vec<ArrayRef>) -> RecordBatch {
    let named = columns.into_iter().enumerate().map(|(index, column)| (format!("c{index}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

pub fn scattered(rows: usize) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values((0..rows as i64).map(|row| (row * 7919 % 251) as i32)))
}

pub fn register(session: &SessionContext, name: &str, partitions: Vec<Vec<RecordBatch>>) {
    let schema = partitions.iter().flatten().next().unwrap().schema();
    session.register_table(name, Arc::new(MemTable::try_new(schema, partitions).unwrap())).unwrap();
}

/// Registers `t`: a unique `id`, `k` with ties and nulls, and a string `s`, in [`PARTITIONS`] partitions.
pub fn register_sample(session: &SessionContext, rows: usize) {
    let batch = |ids: &[i64]| {
        let k: Int64Array = ids.iter().map(|id| Some(id * 7919 % 101).filter(|&k| k != 50)).collect();
        let s = StringArray::from_iter_values(ids.iter().map(|id| format!("row number {}", id * 31 % 997)));
        let columns: [(_, ArrayRef, _); 3] = [
            ("id", Arc::new(Int64Array::from(ids.to_vec())), false),
            ("k", Arc::new(k), true),
            ("s", Arc::new(s), false),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let ids: Vec<i64> = (0..rows as i64).collect();
    let partitions = ids.chunks(rows.div_ceil(PARTITIONS)).map(|ids| ids.chunks(1000).map(batch).collect());
    register(session, "t", partitions.collect());
}

pub async fn plan(session: &SessionContext, sql: &str) -> Arc<dyn ExecutionPlan> {
    session.sql(sql).await.unwrap().create_physical_plan().await.unwrap()
}

pub struct Outcome {
    pub plan: Arc<dyn ExecutionPlan>,
    pub batches: Vec<RecordBatch>,
}

pub async fn try_run(session: &SessionContext, sql: &str) -> Result<Outcome> {
    execute(session, session.sql(sql).await?.create_physical_plan().await?).await
}

pub async fn run(session: &SessionContext, sql: &str) -> Outcome {
    try_run(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

pub async fn execute(session: &SessionContext, plan: Arc<dyn ExecutionPlan>) -> Result<Outcome> {
    let batches = collect(Arc::clone(&plan), session.task_ctx()).await?;
    for column in batches.iter().flat_map(RecordBatch::columns) {
        column.to_data().validate_full()?;
    }
    Ok(Outcome { plan, batches })
}

pub fn metric_of(node: &dyn ExecutionPlan, name: &str) -> usize {
    node.metrics().unwrap().sum(|metric| metric.value().name() == name).map_or(0, |value| value.as_usize())
}

impl Outcome {
    fn nodes<T: ExecutionPlan>(&self) -> Vec<&T> {
        let (mut found, mut nodes) = (Vec::new(), vec![&self.plan]);
        while let Some(node) = nodes.pop() {
            found.extend(node.downcast_ref::<T>());
            nodes.extend(node.children());
        }
        found
    }

    pub fn sorts(&self) -> Vec<&GpuSortExec> {
        self.nodes()
    }

    pub fn windows(&self) -> Vec<&GpuWindowExec> {
        self.nodes()
    }

    pub fn aggregates(&self) -> Vec<&GpuAggregateExec> {
        self.nodes()
    }

    /// Summed over our nodes.
    pub fn metric(&self, name: &str) -> usize {
        let of_sorts = self.sorts().into_iter().map(|sort| metric_of(sort, name));
        let of_windows = self.windows().into_iter().map(|window| metric_of(window, name));
        of_sorts.chain(of_windows).chain(self.aggregates().into_iter().map(|node| metric_of(node, name))).sum()
    }

    /// `gpu_rows` and `cpu_rows`.
    pub fn placement(&self) -> (usize, usize) {
        (self.metric("gpu_rows"), self.metric("cpu_rows"))
    }

    pub fn cpu_reason(&self) -> String {
        let of_window = self.windows().into_iter().find_map(GpuWindowExec::cpu_reason);
        let of_aggregate = self.aggregates().into_iter().find_map(GpuAggregateExec::cpu_reason);
        of_aggregate.or(of_window).or(self.sorts().into_iter().find_map(GpuSortExec::cpu_reason)).unwrap_or_default()
    }

    pub fn plan_text(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    pub fn text(&self) -> String {
        pretty_format_batches(&self.batches).unwrap().to_string()
    }

    /// As text, with `NULL` for a null.
    pub fn last_column(&self) -> Vec<String> {
        let of_batch = |batch: &RecordBatch| {
            let options = FormatOptions::new().with_null("NULL");
            let values = ArrayFormatter::try_new(batch.columns().last().unwrap(), &options).unwrap();
            (0..batch.num_rows()).map(|row| values.value(row).to_string()).collect::<Vec<_>>()
        };
        self.batches.iter().flat_map(of_batch).collect()
    }

    /// Each column as one array, without dictionaries or runs.
    pub fn columns(&self) -> Vec<ArrayRef> {
        let empty = [RecordBatch::new_empty(self.plan.schema())];
        let batches = if self.batches.is_empty() { &empty } else { &self.batches[..] };
        (0..self.plan.schema().fields().len()).map(|column| whole_column(batches, column)).collect()
    }

    #[track_caller]
    pub fn assert_same_rows_in_any_order(&self, expected: &Outcome) {
        assert_eq!(self.plan.schema(), expected.plan.schema());
        assert_same_columns(&in_order(&self.columns()), &in_order(&expected.columns()), &self.plan_text());
    }

    #[track_caller]
    pub fn assert_same_rows(&self, expected: &Outcome) {
        let fields = |outcome: &Outcome| -> Vec<_> {
            outcome.plan.schema().fields().iter().map(|it| (it.name().clone(), it.data_type().clone())).collect()
        };
        assert_eq!(fields(self), fields(expected));
        assert_same_columns(&self.columns(), &expected.columns(), &self.plan_text());
    }
}

pub fn whole_column(batches: &[impl Borrow<RecordBatch>], column: usize) -> ArrayRef {
    let arrays: Vec<ArrayRef> = batches.iter().map(|batch| decode(batch.borrow().column(column))).collect();
    concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
}

/// The rows, sorted by all their columns.
pub fn in_order(columns: &[ArrayRef]) -> Vec<ArrayRef> {
    let keys: Vec<_> = columns.iter().map(|values| SortColumn { values: Arc::clone(values), options: None }).collect();
    if keys.is_empty() {
        Vec::new()
    } else {
        take_arrays(columns, &lexsort_to_indices(&keys, None).unwrap(), None).unwrap()
    }
}

/// Types, nulls and the bits of all other values must be equal.
#[track_caller]
pub fn assert_same_columns(actual: &[ArrayRef], expected: &[ArrayRef], context: &str) {
    assert_eq!(actual.len(), expected.len(), "columns, from\n{context}");
    for (column, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!((actual.data_type(), actual.len()), (expected.data_type(), expected.len()), "from\n{context}");
        if actual.to_data() != expected.to_data() {
            let row = (0..actual.len()).find(|&row| actual.slice(row, 1).to_data() != expected.slice(row, 1).to_data());
            let [actual, expected] = [actual, expected].map(|array| array.slice(row.unwrap(), 1));
            panic!("row {row:?} of column {column} is {actual:?}, not {expected:?}, from\n{context}");
        }
    }
}

/// Runs a query whose order has no ties over [`register_sample`], and compares it with stock.
pub async fn run_beside_stock(session: &SessionContext, rows: usize, sql: &str) -> Outcome {
    let stock = stock_session();
    for session in [session, &stock] {
        session.deregister_table("t").unwrap();
        register_sample(session, rows);
    }
    let outcome = run(session, sql).await;
    outcome.assert_same_rows(&run(&stock, sql).await);
    outcome
}

/// Runs a query over [`register_sample`] whose rows may come in any order, and compares them with stock's.
pub async fn run_unordered(session: &SessionContext, rows: usize, sql: &str) -> Outcome {
    let stock = stock_session();
    for session in [session, &stock] {
        session.deregister_table("t").unwrap();
        register_sample(session, rows);
    }
    let outcome = run(session, sql).await;
    outcome.assert_same_rows_in_any_order(&run(&stock, sql).await);
    outcome
}

/// For tests of what lasts as long as the process. The variable says which case a child is to check.
const CASE: &str = "GPU_SORT_TEST_CASE";

/// `None` in the process that the test harness started.
pub fn child_case() -> Option<String> {
    std::env::var(CASE).ok()
}

/// Runs the calling test again in a new process, as `case`.
pub fn pass_in_child(case: &str, environment: &[(&str, &str)]) {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--include-ignored", "--exact", &test]).env(CASE, case).envs(environment.iter().copied());
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("ok. 1 passed"), "{case}: {text}");
}

/// The Rust files under `folder`, with their text.
pub fn rust_files(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.extension() {
        None => rust_files(&path),
        Some(_) => vec![(path.clone(), fs::read_to_string(path).unwrap())],
    };
    paths.flat_map(read).collect()
}

/// The seeds of a test's random cases. `GPU_SORT_TEST_SEEDS` replaces the `usual` count, with another or with a range such as `7..8`.
pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(seeds) = std::env::var("GPU_SORT_TEST_SEEDS") else { return 0..usual };
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    first.parse().unwrap()..end.parse().unwrap()
}

/// The first block of code in a page of the manual.
#[cfg(any(feature = "cli", feature = "ballista"))]
pub fn first_example(page: &str) -> &str {
    page.split("```").nth(1).and_then(|block| block.split_once('\n')).unwrap().1
}
