//! Clusters a Delta table by Z-order, with and without the plugin, and prints the times in ms as JSON.
//!
//! `cargo run --release --manifest-path examples/delta/Cargo.toml -- [SCALE] [OPTION=VALUE]...`

use std::env;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use datafusion_gpu_sort::{DeviceChoice, GpuSortSessionExt, warm_up};
use deltalake_core::DeltaTable;
use deltalake_core::delta_datafusion::create_session;
use deltalake_core::operations::optimize::OptimizeType;
use url::Url;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS_PER_SCALE: f64 = 6e6;
const RUNS: usize = 3;

#[tokio::main]
async fn main() -> Result<()> {
    let rows = (ROWS_PER_SCALE * env::args().nth(1).map_or(Ok(1.0), |scale| scale.parse::<f64>())?) as usize;
    // No two points are equal, so they have one Z-order.
    let points =
        format!("SELECT value AS id, value * 7919 % 1000003 AS x, value * 104729 % 999983 AS y FROM range({rows})");
    let points = SessionContext::new().sql(&points).await?.collect().await?;

    let (stock, last_plan) = (create_session().state(), Arc::new(LastPlan::default()));
    // This is all that it takes: delta-rs's own session, with the plugin.
    let builder = SessionStateBuilder::new_from_existing(stock.clone()).with_gpu_sort();
    let mut with_plugin = builder.with_physical_optimizer_rule(last_plan.clone()).build();
    for option in env::args().skip(2) {
        let (name, value) = option.split_once('=').ok_or("an option is NAME=VALUE")?;
        with_plugin.config_mut().options_mut().set(name, value)?;
    }
    warm_up(DeviceChoice::Auto).unwrap_or_else(|reason| eprintln!("{reason}"));

    let (stock_ms, expected) = time_z_order(&points, &stock).await?;
    let (plugin_ms, ids) = time_z_order(&points, &with_plugin).await?;
    if ids != expected || ids.len() != rows {
        return Err("the two tables differ".into());
    }
    let on_gpu = last_plan.gpu_rows();
    println!(
        r#"{{"Rows": {rows}, "Sorted on the GPU": {on_gpu}, "Stock": {stock_ms}, "With the plugin": {plugin_ms}}}"#
    );
    Ok(())
}

/// The median time, each run on a new table, and the ids in their new order.
async fn time_z_order(points: &[RecordBatch], session: &SessionState) -> Result<(f64, Vec<i64>)> {
    let (mut times, mut ids) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let folder = tempfile::tempdir()?;
        let url = Url::from_directory_path(folder.path()).map_err(|()| "the folder has no URL")?;
        let table = DeltaTable::try_from_url(url).await?.write(points.to_vec()).await?;

        let start = Instant::now();
        let z_order = table.optimize().with_type(OptimizeType::ZOrder(vec!["x".into(), "y".into()]));
        let (table, _) = z_order.with_session_state(Arc::new(session.clone())).await?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        ids = read_ids(&table).await?;
    }
    times.sort_by(f64::total_cmp);
    Ok((times[RUNS / 2], ids))
}

async fn read_ids(table: &DeltaTable) -> Result<Vec<i64>> {
    let one_thread = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let (mut files, mut ids) = (table.get_file_uris()?.collect::<Vec<_>>(), Vec::new());
    files.sort();
    for file in files {
        let batches = one_thread.read_parquet(file, ParquetReadOptions::default()).await?.collect().await?;
        ids.extend(batches.iter().flat_map(|batch| batch["id"].as_primitive::<Int64Type>().values()));
    }
    Ok(ids)
}

/// delta-rs does not show its plan, so this rule keeps it.
#[derive(Debug, Default)]
struct LastPlan(Mutex<Option<Arc<dyn ExecutionPlan>>>);

impl LastPlan {
    fn gpu_rows(&self) -> usize {
        let plan = self.0.lock().expect("no planner has panicked");
        plan.as_ref().and_then(|plan| plan.metrics()?.sum_by_name("gpu_rows")).map_or(0, |rows| rows.as_usize())
    }
}

impl PhysicalOptimizerRule for LastPlan {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _config: &ConfigOptions,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        *self.0.lock().expect("no planner has panicked") = Some(Arc::clone(&plan));
        Ok(plan)
    }

    fn name(&self) -> &str {
        "LastPlan"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
