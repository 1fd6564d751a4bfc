//! What the benchmarks and the example share: TPC-H data, sessions, timing and checking.

#![allow(dead_code, reason = "each program uses a part")]

pub mod table;
pub mod verify;
pub mod workload;

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::{GpuParquetSinkExec, GpuSortExec, GpuSortSessionExt, GpuTable, GpuWindowExec};
use futures::TryStreamExt;

use self::table::Table;

// Both sides of a comparison get the allocator that DataFusion's own benchmarks use.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// `work(0)`, `work(1)`, ... on all cores.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < count);
    let worker = || std::iter::from_fn(claim).map(|index| (index, work(index))).collect::<Vec<_>>();
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores()).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker panicked")).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Two sessions over one table, with default options.
pub struct Sessions {
    pub stock: SessionContext,
    pub gpu: SessionContext,
}

impl Sessions {
    pub fn new(table: &Table) -> Result<Self> {
        Self::over(table.name, Arc::new(table.provider()?))
    }

    /// The plugin's session has it as a `GpuTable`.
    pub fn resident(table: &Table) -> Result<Self> {
        let sessions = Self::new(table)?;
        sessions.gpu.deregister_table(table.name)?;
        sessions.gpu.register_table(table.name, Arc::new(GpuTable::from(table.provider()?)))?;
        Ok(sessions)
    }

    pub async fn over_parquet(name: &str, file: &Path) -> Result<Self> {
        let session = SessionContext::new();
        session.register_parquet(name, file.to_string_lossy(), Default::default()).await?;
        Self::over(name, session.table_provider(name).await?)
    }

    pub fn over(name: &str, table: Arc<dyn TableProvider>) -> Result<Self> {
        let builder = || SessionStateBuilder::new().with_default_features();
        let stock = SessionContext::new_with_state(builder().build());
        let gpu = SessionContext::new_with_state(builder().with_gpu_sort().build());
        stock.register_table(name, Arc::clone(&table))?;
        gpu.register_table(name, table)?;
        Ok(Self { stock, gpu })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Batches {
    Drop,
    Keep,
}

/// One run of a query.
pub struct Outcome {
    /// From the SQL text to the last batch in host memory.
    pub elapsed: Duration,
    /// The part of that before the plan is executed.
    pub planning: Duration,
    pub plan: Arc<dyn ExecutionPlan>,
    pub rows: usize,
    pub batches: Vec<RecordBatch>,
}

pub async fn run(session: &SessionContext, sql: &str, keep: Batches) -> Result<Outcome> {
    let start = Instant::now();
    let plan = session.sql(sql).await?.create_physical_plan().await?;
    let planning = start.elapsed();
    let mut stream = execute_stream(Arc::clone(&plan), session.task_ctx())?;
    let (mut rows, mut batches) = (0, Vec::new());
    while let Some(batch) = stream.try_next().await? {
        rows += batch.num_rows();
        if keep == Batches::Keep {
            batches.push(batch);
        }
    }
    // Some plans free their memory at their last batch, and others only here.
    drop(stream);
    Ok(Outcome { elapsed: start.elapsed(), planning, plan, rows, batches })
}

/// The run with the median time. It keeps no batches, though the runs may have.
pub async fn median_run(session: &SessionContext, sql: &str, keep: Batches, runs: NonZero<usize>) -> Result<Outcome> {
    let mut outcomes = Vec::new();
    for _ in 0..runs.get() {
        outcomes.push(Outcome { batches: Vec::new(), ..run(session, sql, keep).await? });
    }
    outcomes.sort_by_key(|outcome| outcome.elapsed);
    Ok(outcomes.swap_remove(outcomes.len() / 2))
}

impl Outcome {
    pub fn ms(&self) -> f64 {
        self.elapsed.as_secs_f64() * 1e3
    }

    /// Where the time has gone, in ms.
    pub fn phases(&self) -> String {
        let [upload, sort, download] =
            ["upload_time", "sort_time", "download_time"].map(|it| self.metric(it) / 1_000_000);
        format!("planning {} + upload {upload} + sort {sort} + download {download}", self.planning.as_millis())
    }

    /// The plan's GPU sorts, windows and writers.
    fn gpu_nodes(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        let (mut found, mut nodes) = (Vec::new(), vec![&self.plan]);
        while let Some(node) = nodes.pop() {
            found.extend(Some(node).filter(|node| {
                node.is::<GpuSortExec>() || node.is::<GpuWindowExec>() || node.is::<GpuParquetSinkExec>()
            }));
            nodes.extend(node.children());
        }
        found
    }

    pub fn cpu_reason(&self) -> Option<String> {
        self.gpu_nodes().into_iter().find_map(|node| node.downcast_ref().and_then(GpuSortExec::cpu_reason))
    }

    /// Summed over the plan's GPU nodes. Times are in nanoseconds.
    pub fn metric(&self, name: &str) -> usize {
        let values =
            self.gpu_nodes().into_iter().filter_map(|node| node.metrics()?.sum(|metric| metric.value().name() == name));
        values.map(|value| value.as_usize()).sum()
    }
}

pub fn median(times: impl Iterator<Item = f64>) -> f64 {
    let mut times: Vec<f64> = times.collect();
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
