//! Sorts TPC-H `lineitem` with and without the plugin: `cargo run --release --example order_by -- [SCALE]`.

#[path = "../benches/support/mod.rs"]
mod support;

use std::error::Error;

use clap::Parser;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::physical_plan::displayable;
use datafusion_gpu_sort::{DeviceChoice, warm_up};

use self::support::table::Table;
use self::support::verify::is_sorted_permutation;
use self::support::{Batches, Sessions, run};

const COLUMNS: [&str; 4] = ["l_extendedprice", "l_shipdate", "l_orderkey", "l_comment"];
const ORDER_BY: &str = "l_extendedprice DESC, l_shipdate";
const KEYS: [SortOptions; 2] =
    [SortOptions { descending: true, nulls_first: true }, SortOptions { descending: false, nulls_first: false }];

/// Sorts TPC-H lineitem with and without the GPU, and checks both results.
#[derive(Parser)]
struct Args {
    /// TPC-H scale factor: about 6 million rows and 1.5 GB of memory a unit
    #[arg(default_value_t = 1.0)]
    scale: f64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let scale = Args::parse().scale;
    if !(scale.is_finite() && scale >= 0.001) {
        return Err("the scale factor must be at least 0.001".into());
    }
    let lineitem = Table::lineitem(scale);
    let Sessions { stock, gpu } = Sessions::new(&lineitem)?;
    // Optional, as the first large sort would do it. If there is no GPU, the plan says so below.
    let _ = warm_up(DeviceChoice::Auto);

    let sql = format!("SELECT {} FROM lineitem ORDER BY {ORDER_BY}", COLUMNS.join(", "));
    println!("{sql}\n");
    let without = run(&stock, &sql, Batches::Keep).await?;
    let with = run(&gpu, &sql, Batches::Keep).await?;

    let input = lineitem.select(&COLUMNS)?;
    for outcome in [&without, &with] {
        if !is_sorted_permutation(&input, &outcome.batches, &KEYS)? {
            return Err("the result is not the input in order".into());
        }
    }

    let first_rows: Vec<_> = with.batches.iter().take(1).map(|batch| batch.slice(0, batch.num_rows().min(5))).collect();
    println!("{}", displayable(with.plan.as_ref()).indent(false));
    println!("{}\n", pretty_format_batches(&first_rows)?);
    println!("Both results are the {} input rows, in order.", lineitem.rows());
    match with.cpu_reason() {
        Some(reason) => println!("The CPU did the sort: {reason}."),
        None => println!("The GPU sorted {} rows.", with.metric("gpu_rows")),
    }
    println!("Stock DataFusion: {:9.1} ms", without.ms());
    println!("With the plugin:  {:9.1} ms ({:.1} times as fast)", with.ms(), without.ms() / with.ms());
    Ok(())
}
