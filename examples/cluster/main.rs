//! Starts a Ballista scheduler and two executors on loopback, and times sorts with and without the GPU.
//!
//! `cargo run --release --features ballista --example cluster -- [scale factor]`

mod loopback;
#[path = "../../src/bin/cluster/roles.rs"]
mod roles;
#[path = "../../benches/support/mod.rs"]
mod support;

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::ballista::connect;

use self::loopback::Cluster;
use self::support::table::Table;
use self::support::verify::{checksum, is_sorted};
use self::support::{Sessions, cores};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Tells a child of this program what to be.
const ROLE: &str = "GPU_SORT_EXAMPLE_ROLE";

/// Each with the number of its first columns that its result is in order of.
const QUERIES: [(&str, usize, &str); 3] = [
    ("ORDER BY", 3, "SELECT l_linenumber, l_suppkey, l_orderkey, l_partkey FROM lineitem ORDER BY 1, 2, 3"),
    (
        "window",
        0,
        "SELECT sum(n * l_linenumber) FROM (SELECT l_linenumber, row_number() OVER
         (PARTITION BY l_suppkey ORDER BY l_partkey, l_orderkey, l_linenumber) AS n FROM lineitem)",
    ),
    (
        "sort-merge join",
        0,
        "SELECT count(*), sum(a.l_suppkey - b.l_linenumber) FROM lineitem a JOIN lineitem b
         ON a.l_partkey = b.l_partkey AND a.l_orderkey = b.l_orderkey",
    ),
];

fn main() -> Result<()> {
    match env::var(ROLE).as_deref() {
        Ok("scheduler") => Ok(roles::scheduler()?),
        Ok(_) => Ok(roles::executor()?),
        Err(_) => {
            tokio::runtime::Runtime::new()?.block_on(compare(env::args().nth(1).map_or(Ok(1.0), |it| it.parse())?))
        }
    }
}

async fn compare(scale: f64) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let data = write_table(folder.path(), scale).await?;
    let in_role = |role| -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.env(ROLE, role).args(["--log-level-setting", "WARN"]);
        Ok(command)
    };
    let mut cluster = Cluster::start(in_role("scheduler")?)?;
    for _ in 0..2 {
        cluster.add_executor(in_role("executor")?, cores().div_ceil(2), folder.path())?;
    }

    let session = connect(&cluster.url).await?;
    session.sql(&format!("SET datafusion.execution.target_partitions = {}", cores())).await?;
    // Ballista would join partitions of up to 64 MiB by hashing, which sorts nothing.
    for limit in ["broadcast_join_threshold_bytes", "hash_join_max_build_partition_bytes"] {
        session.sql(&format!("SET ballista.optimizer.{limit} = 1")).await?;
    }
    session.register_parquet("lineitem", &data, Default::default()).await?;
    for (name, keys, sql) in QUERIES {
        // Each side has one run to warm up.
        time(&session, false, sql, keys).await?;
        let explained = session.sql(&format!("EXPLAIN ANALYZE {sql}")).await?.collect().await?;
        if !pretty_format_batches(&explained)?.to_string().contains("gpu_rows") {
            return Err(format!("the plan of the {name} has no sort for the plugin").into());
        }
        let ((stock, expected), (gpu, actual)) =
            (time(&session, false, sql, keys).await?, time(&session, true, sql, keys).await?);
        println!("{name}: {stock:.2} s with stock sorts, {gpu:.2} s with the plugin");
        if actual != expected {
            return Err("the results differ".into());
        }
    }
    Ok(())
}

/// Returns the folder of the Parquet files.
async fn write_table(folder: &Path, scale: f64) -> Result<String> {
    let (session, data) = (Sessions::new(&Table::lineitem(scale))?.stock, format!("{}/lineitem/", folder.display()));
    session.sql(&format!("SET datafusion.execution.minimum_parallel_output_files = {}", cores())).await?;
    let columns = "l_orderkey, l_partkey, l_suppkey, l_linenumber";
    session
        .sql(&format!("COPY (SELECT {columns} FROM lineitem) TO '{data}' STORED AS PARQUET"))
        .await?
        .collect()
        .await?;
    Ok(data)
}

/// Returns the seconds, and a checksum of the rows.
async fn time(session: &SessionContext, on_gpu: bool, sql: &str, keys: usize) -> Result<(f64, (usize, u64))> {
    session.sql(&format!("SET gpu_sort.enabled = {on_gpu}")).await?;
    let start = Instant::now();
    let batches = session.sql(sql).await?.collect().await?;
    let seconds = start.elapsed().as_secs_f64();
    if keys > 0 && !is_sorted(&batches, &vec![SortOptions::default(); keys])? {
        return Err("the result is out of order".into());
    }
    Ok((seconds, checksum(&batches)?))
}
