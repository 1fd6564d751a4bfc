//! Queries over tables in memory, beside stock DataFusion. Each part prints its rows as JSON, for `benches/run.py`.

mod hazards;
mod large;
mod limits;
mod peak_memory;
mod shapes;
mod sizes;
mod sorts;
#[path = "../support/mod.rs"]
mod support;

use std::error::Error;
use std::ffi::OsStr;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::{Parser, Subcommand};
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Subcommand)]
enum Part {
    /// Twelve sorts of `lineitem`, beside the link floor
    Sorts,
    /// Data that is unlike TPC-H's, beside the link floor
    Shapes,
    /// `LIMIT` and `OFFSET`
    Limits,
    /// One sort from tiny to large, with the GPU warm, cold and absent
    Sizes,
    /// Shapes on which a GPU may lose (Linux)
    Hazards,
    /// Sorts beyond the device's budget and the memory pool
    Large,
    /// Peak resident memory over a source that keeps nothing (Linux)
    Memory,
    /// A sort of 2^32 + 1 rows. It is a test, and has no rows.
    ManyRows,
    /// 32 concurrent queries under a small cap, with cancellations and stalls (Linux). It is a test, and has no rows.
    Stress {
        #[arg(default_value_t = 120)]
        seconds: u64,
    },
    #[command(hide = true)]
    OneSize { state: sizes::State, rows: usize },
    #[command(hide = true)]
    OneHazard { shape: usize, side: hazards::Side, parquet: PathBuf },
    #[command(hide = true)]
    OnePeak { case: usize },
}

#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    part: Part,
    /// TPC-H scale factor: about 6 million rows and 1.5 GB of memory a unit
    #[arg(long, global = true, default_value_t = 1.0)]
    scale: f64,
    /// Timed runs of each side, after one that warms it up; the median counts
    #[arg(long, global = true, default_value = "3")]
    runs: NonZero<usize>,
    /// Passed by `cargo bench`
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { part, scale, runs, .. } = Args::parse();
    match part {
        Part::Sorts => sorts::of_lineitem(scale, runs).await,
        Part::Shapes => sorts::of_other_data(scale, runs).await,
        Part::Limits => limits::compare(scale, runs).await,
        Part::Sizes => sizes::compare(),
        Part::Hazards => hazards::compare(runs).await,
        Part::Large => large::time_all(scale, runs).await,
        Part::Memory => large::memory::measure_all(scale, runs),
        Part::ManyRows => large::rows::sort_ms().await.map(|ms| eprintln!("sorted and checked in {ms:.0} ms")),
        Part::Stress { seconds } => large::stress::run(Duration::from_secs(seconds)).await,
        Part::OneSize { state, rows } => sizes::sample(state, rows).await,
        Part::OneHazard { shape, side, parquet } => hazards::sample(shape, side, &parquet, runs).await,
        Part::OnePeak { case } => large::memory::measure(case, scale, runs).await,
    }
}

/// This program again, for what needs a process of its own.
fn child(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).stderr(Stdio::inherit());
    Ok(command)
}

fn printed_by(child: &mut Command) -> Result<Value> {
    let output = child.output()?;
    if output.status.success() { Ok(serde_json::from_slice(&output.stdout)?) } else { Err("a child has failed".into()) }
}
