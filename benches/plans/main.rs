//! Times the sorts that are not a plain large `ORDER BY`, beside stock DataFusion, with default options.

mod hazards;
mod queries;
mod sizes;
#[path = "../support/mod.rs"]
mod support;

use std::error::Error;
use std::num::NonZero;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use datafusion_gpu_sort::{DeviceChoice, warm_up};

use self::queries::Queries;
use self::support::table::Table;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Limits,
    Partitions,
    Sizes,
    Hazards,
}

#[derive(Parser)]
struct Args {
    /// What to run
    #[arg(long, value_delimiter = ',', default_value = "limits,partitions,sizes,hazards")]
    parts: Vec<Part>,
    /// TPC-H scale factor for the limits
    #[arg(long, default_value_t = 10.0)]
    scale: f64,
    /// Timed runs of each side, after one that warms it up; the median counts
    #[arg(long, default_value = "3")]
    repeats: NonZero<usize>,
    /// The table sizes for the partitions and sizes, in rows
    #[arg(long, value_delimiter = ',', default_value = "100,6000,20000,60000,600000,6000000,12000000,60000000")]
    rows: Vec<NonZero<usize>>,
    /// Time one size in this state, and print the samples. The sizes start this for themselves.
    #[arg(long, hide = true)]
    sample: Option<sizes::State>,
    /// Measure one side of this hazard, with the Parquet file that one of the next two names.
    #[arg(long, hide = true)]
    hazard: Option<usize>,
    #[arg(long, hide = true)]
    stock_over: Option<PathBuf>,
    #[arg(long, hide = true)]
    plugin_over: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(state) = args.sample {
        return sizes::sample(state, args.rows[0].get()).await;
    }
    if let Some((shape, file)) = args.hazard.zip(args.plugin_over.as_ref().or(args.stock_over.as_ref())) {
        return hazards::sample(shape, args.plugin_over.is_some(), file, args.repeats).await;
    }
    if args.parts.contains(&Part::Sizes) {
        sizes::compare(&args.rows)?;
    }
    if args.parts.contains(&Part::Hazards) {
        hazards::compare(args.repeats).await?;
    }
    warm_up(DeviceChoice::Auto)?;
    if !args.parts.iter().any(|part| matches!(part, Part::Limits | Part::Partitions)) {
        return Ok(());
    }
    println!("query                       stock ms     gpu ms  speed-up   gpu_rows");
    if args.parts.contains(&Part::Partitions) {
        for rows in args.rows.iter().map(|rows| rows.get()) {
            Queries::new(Table::lineitem_of_rows(rows), args.repeats)?.partitions(rows).await?;
        }
    }
    if args.parts.contains(&Part::Limits) {
        Queries::new(Table::lineitem(args.scale), args.repeats)?.limits().await?;
    }
    Ok(())
}
