//! Sorts beyond the device's budget and the memory pool, and many sorts at once.

mod memory;
mod rows;
mod source;
mod speed;
mod stress;
#[path = "../support/mod.rs"]
mod support;

use std::error::Error;
use std::num::NonZero;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use datafusion_gpu_sort::{DeviceChoice, warm_up};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// A device budget of a tenth of the data, beside the in-core time
    Budget,
    /// A memory pool of a quarter of the data, beside stock under the same
    Spill,
    /// Ten times the scale factor
    Scale,
    /// Peak resident memory over a source that keeps nothing (Linux)
    Memory,
    /// 2^32 + 1 rows
    Rows,
    /// 32 concurrent queries under a small cap, with cancellations and stalls (Linux). It runs alone.
    Stress,
}

#[derive(Parser)]
struct Args {
    /// What to run
    #[arg(long, value_delimiter = ',', default_value = "budget,spill,scale,memory,rows")]
    parts: Vec<Part>,
    /// TPC-H scale factor
    #[arg(long, default_value_t = 10.0)]
    scale: f64,
    /// Timed runs of each side, after one that warms it up; the median counts
    #[arg(long, default_value = "5")]
    repeats: NonZero<usize>,
    /// How long the stress lasts
    #[arg(long, default_value_t = 120)]
    seconds: u64,
    /// Measure the memory of this case. That part starts a process for each.
    #[arg(long, hide = true)]
    memory_case: Option<usize>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if args.parts.contains(&Part::Stress) {
        return stress::run(Duration::from_secs(args.seconds)).await;
    }
    warm_up(DeviceChoice::Auto)?;
    if let Some(case) = args.memory_case {
        return memory::measure(case, args.scale).await;
    }
    for part in args.parts {
        match part {
            Part::Budget => speed::under_a_device_budget(args.scale, args.repeats).await?,
            Part::Spill => speed::under_a_pool(args.scale, args.repeats).await?,
            Part::Scale => speed::at_ten_times(args.scale, args.repeats).await?,
            Part::Memory => memory::measure_all(args.scale)?,
            Part::Rows => rows::sort().await?,
            Part::Stress => {}
        }
    }
    Ok(())
}
