//! From one Parquet file to sorted Parquet, beside DataFusion's own sink. `benches/peers.py` adds DuckDB.

#[path = "../support/mod.rs"]
mod support;

use std::error::Error;
use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum};
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use serde_json::{Value, json};

use self::support::table::{Table, sql_string};
use self::support::{Batches, Sessions, median, run, run_in_turns};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ORDER: &str = "l_shipdate, l_orderkey, l_linenumber";

struct Job {
    name: &'static str,
    columns: &'static str,
    codec: &'static str,
    partitioned_by: Option<&'static str>,
}

/// Each side runs this job once before it is timed. It is the shortest.
const WARM_UP: &Job = &JOBS[2];
const JOBS: [Job; 4] = [
    Job { name: "p1", columns: "*", codec: "zstd(3)", partitioned_by: None },
    Job { name: "p2", columns: "*", codec: "snappy", partitioned_by: None },
    Job {
        name: "p3",
        columns: "l_shipdate, l_orderkey, l_linenumber, l_extendedprice",
        codec: "zstd(3)",
        partitioned_by: None,
    },
    Job { name: "p4", columns: "*", codec: "zstd(3)", partitioned_by: Some("l_shipmode") },
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    Gpu,
    /// The plugin without `gpu_sort.compress_pages`
    Cores,
    Stock,
    /// Stock, with queues that are long enough for several row groups
    Tuned,
}

#[derive(Parser)]
struct Args {
    /// TPC-H scale factor: about 6 million rows a unit
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[arg(long, value_delimiter = ',', default_value = "p1,p2,p3,p4")]
    jobs: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "gpu,cores,stock,tuned")]
    sides: Vec<Side>,
    /// Timed runs of each job on each side; the median counts
    #[arg(long, default_value = "3")]
    repeats: NonZero<usize>,
    /// Instead, compare with stock on tables of so many rows, such as 100,100000
    #[arg(long, value_delimiter = ',')]
    rows: Vec<NonZero<usize>>,
    /// Keep the files and report.json in this folder, for `benches/peers.py`
    #[arg(long)]
    folder: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

impl Job {
    /// The output goes into `folder`, which has nothing else.
    fn sql(&self, folder: &Path) -> String {
        let (target, partitions) = match self.partitioned_by {
            Some(column) => (folder.join(""), format!("PARTITIONED BY ({column})")),
            None => (folder.join("sorted.parquet"), String::new()),
        };
        let (Self { columns, codec, .. }, target) = (self, sql_string(&target));
        format!(
            "COPY (SELECT {columns} FROM lineitem ORDER BY {ORDER}) TO {target} STORED AS PARQUET {partitions} \
             OPTIONS ('format.compression' '{codec}')"
        )
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (args, temporary) = (Args::parse(), tempfile::tempdir()?);
    let folder = args.folder.as_deref().unwrap_or(temporary.path());
    let jobs: Vec<_> = JOBS.iter().filter(|job| args.jobs.iter().any(|name| name == job.name)).collect();
    warm_up(DeviceChoice::Auto).unwrap_or_else(|missing| println!("{missing}"));
    if !args.rows.is_empty() {
        return compare_sizes(&jobs, &args.rows, folder).await;
    }

    let input = folder.join("input.parquet");
    let rows = write_input(args.scale, &input).await?;
    println!("{rows} rows in {} MB; times in ms", input.metadata()?.len() / 1_000_000);
    println!("job  side         time       MB     read     sort    write    store  gpu_pages compressed");
    let describe = |job: &Job| json!({ "name": job.name, "columns": job.columns, "codec": job.codec, "partitioned_by": job.partitioned_by });
    let mut results: Vec<_> = jobs.iter().copied().map(describe).collect();
    for &side in &args.sides {
        let name = side.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let session = session(side, &input).await?;
        run(&session, &WARM_UP.sql(&folder.join("warm_up")), Batches::Drop).await?;
        for (job, result) in jobs.iter().zip(&mut results) {
            print!("{:4} {name:8}", job.name);
            result[&name] = measure(&session, job, &folder.join(format!("{}_{name}", job.name)), args.repeats).await?;
        }
    }
    let report = json!({ "scale": args.scale, "rows": rows, "repeats": args.repeats, "order": ORDER, "warm_up": describe(WARM_UP), "results": results });
    Ok(fs::write(folder.join("report.json"), format!("{report:#}\n"))?)
}

/// As `tpchgen-cli` writes the table: in the order of its key, with Snappy, in small row groups.
async fn write_input(scale: f64, file: &Path) -> Result<usize> {
    let table = Table::lineitem(scale);
    let sql = format!(
        "COPY (SELECT * FROM lineitem ORDER BY l_orderkey, l_linenumber) TO {} \
         OPTIONS ('format.compression' 'snappy', 'format.max_row_group_size' 131072)",
        sql_string(file)
    );
    run(&Sessions::new(&table)?.gpu, &sql, Batches::Drop).await?;
    Ok(table.rows())
}

async fn session(side: Side, input: &Path) -> Result<SessionContext> {
    let Sessions { stock, gpu } = Sessions::over_parquet("lineitem", input).await?;
    if side == Side::Tuned {
        stock.sql("SET datafusion.execution.parquet.maximum_parallel_row_group_writers = 16").await?;
        stock.sql("SET datafusion.execution.parquet.maximum_buffered_record_batches_per_stream = 128").await?;
    }
    if side == Side::Cores {
        gpu.sql("SET gpu_sort.compress_pages = false").await?;
    }
    Ok(if matches!(side, Side::Gpu | Side::Cores) { gpu } else { stock })
}

/// The last run's files stay in `output`.
async fn measure(session: &SessionContext, job: &Job, output: &Path, repeats: NonZero<usize>) -> Result<Value> {
    let mut outcomes = Vec::new();
    for _ in 0..repeats.get() {
        output.exists().then(|| fs::remove_dir_all(output)).transpose()?;
        outcomes.push(run(session, &job.sql(output), Batches::Drop).await?);
    }
    outcomes.sort_by_key(|outcome| outcome.elapsed);
    let (timed, bytes) = (&outcomes[repeats.get() / 2], bytes_in(output)?);
    print!(" {:8.0} {:8.1}", timed.ms(), bytes as f64 / 1e6);

    let (mut result, pages) = (json!({ "ms": timed.ms(), "bytes": bytes }), timed.metric("gpu_pages"));
    if timed.metric("gpu_rows") > 0 {
        let [read, sort, store] =
            ["upload_time", "sort_time", "store_time"].map(|name| timed.metric(name) as f64 / 1e6);
        let write = timed.ms() - read - sort;
        print!(" {read:8.0} {sort:8.0} {write:8.0} {store:8.0} {pages:10} {:10}", timed.metric("gpu_compressed_pages"));
        result["phases"] = json!({ "read_ms": read, "sort_ms": sort, "write_ms": write, "store_ms": store });
        result["gpu_pages"] = pages.into();
    }
    println!();
    Ok(result)
}

fn bytes_in(path: &Path) -> Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| bytes_in(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}

/// Prints stock's time and the plugin's ratio to it. A star marks a write that was sorted on the GPU.
async fn compare_sizes(jobs: &[&Job], sizes: &[NonZero<usize>], folder: &Path) -> Result<()> {
    println!("     rows{}", jobs.iter().map(|job| format!("{:>15}", job.name)).collect::<String>());
    for rows in sizes.iter().map(|rows| rows.get()) {
        let sessions = Sessions::new(&Table::lineitem_of_rows(rows))?;
        print!("{rows:9}");
        for job in jobs {
            let sql = job.sql(&folder.join(job.name));
            let pairs = run_in_turns(&sessions, &sql, 1 + (300_000 / rows).clamp(3, 51)).await?.split_off(1);
            let (stock, plugin) = (median(pairs.iter().map(|pair| pair.0)), median(pairs.iter().map(|pair| pair.1)));
            print!("{stock:9.2} {:4.2}{}", plugin / stock, if pairs[0].2 > 0 { '*' } else { ' ' });
        }
        println!();
    }
    println!("target: no ratio over 1.05");
    Ok(())
}
