//! Times the sorts that are not a plain large `ORDER BY`, beside stock DataFusion, with default options.

mod queries;
mod sizes;
#[path = "../support/mod.rs"]
mod support;

use std::error::Error;
use std::num::NonZero;

use clap::{Parser, ValueEnum};
use datafusion_gpu_sort::{DeviceChoice, warm_up};

use self::queries::Queries;
use self::support::table::Table;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Limits,
    Windows,
    Partitions,
    Sizes,
}

#[derive(Parser)]
struct Args {
    /// What to run
    #[arg(long, value_delimiter = ',', default_value = "limits,windows,partitions,sizes")]
    parts: Vec<Part>,
    /// TPC-H scale factor for the limits and windows
    #[arg(long, default_value_t = 10.0)]
    scale: f64,
    /// Timed runs of each of those queries; the median counts
    #[arg(long, default_value = "3")]
    repeats: NonZero<usize>,
    /// The table sizes for the partitions and sizes, in rows
    #[arg(long, value_delimiter = ',', default_value = "100,6000,20000,60000,600000,6000000,12000000,60000000")]
    rows: Vec<NonZero<usize>>,
    /// Time one size in this state, and print the samples. The sizes start this for themselves.
    #[arg(long, hide = true)]
    sample: Option<sizes::State>,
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
    if args.parts.contains(&Part::Sizes) {
        sizes::compare(&args.rows)?;
    }
    if args.parts.iter().all(|&part| part == Part::Sizes) {
        return Ok(());
    }
    warm_up(DeviceChoice::Auto)?;
    println!("query                       stock ms     gpu ms  speed-up   gpu_rows");
    if args.parts.contains(&Part::Partitions) {
        for rows in args.rows.iter().map(|rows| rows.get()) {
            Queries::new(Table::lineitem_of_rows(rows), args.repeats)?.partitions(rows).await?;
        }
    }
    if args.parts.iter().any(|part| matches!(part, Part::Limits | Part::Windows)) {
        let queries = Queries::new(Table::lineitem(args.scale), args.repeats)?;
        if args.parts.contains(&Part::Limits) {
            queries.limits().await?;
        }
        if args.parts.contains(&Part::Windows) {
            queries.windows().await?;
        }
    }
    Ok(())
}
