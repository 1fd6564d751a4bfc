//! Ten window queries over TPC-H `lineitem`, with and without the plugin, beside the link floor.

#[path = "../support/link.rs"]
mod link;
#[path = "../support/mod.rs"]
mod support;

use std::error::Error;
use std::num::NonZero;

use clap::Parser;
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use serde_json::{Value, json};

use self::link::Link;
use self::support::args::QueryArgs;
use self::support::table::{Table, used_bytes};
use self::support::verify::checksum;
use self::support::{Batches, Sessions, median, median_run, run, run_in_turns, summarize};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    common: QueryArgs,
    /// Instead, compare with stock on the table's first so many rows, such as 100,100000
    #[arg(long, value_delimiter = ',')]
    rows: Vec<NonZero<usize>>,
}

struct Query {
    name: &'static str,
    /// The keys and arguments, which must go up.
    reads: Vec<&'static str>,
    sql: &'static str,
}

fn queries(names: &[String]) -> Vec<Query> {
    let parse = |line: &'static str| match line.split('\t').collect::<Vec<_>>()[..] {
        [name, _job, reads, sql] => Some(Query { name, reads: reads.split(',').collect(), sql }),
        _ => None,
    };
    let all = include_str!("queries.tsv").lines().skip(1).filter_map(parse);
    all.filter(|query| names.is_empty() || names.iter().any(|name| name == query.name)).collect()
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { common: args, rows } = Args::parse();
    let queries = queries(&args.queries);
    if !rows.is_empty() {
        return compare_sizes(&queries, &rows).await;
    }
    warm_up(DeviceChoice::Auto)?;
    let link = Link::measure()?;
    let lineitem = Table::lineitem(args.scale);
    println!("{} rows in {} partitions; times in ms", lineitem.rows(), lineitem.partitions.len());

    println!("query    floor    stock      gpu     plan   upload   device     rest  verified");
    let mut results = Vec::new();
    for query in &queries {
        results.push(measure(&args, &link, &lineitem, query).await?);
    }
    summarize(&results, "stock_ms", "gpu_ms");
    summarize(&results, "gpu_ms", "floor_ms");
    println!("target: gpu_ms / floor_ms at most 1.6");
    args.export.iter().try_for_each(|folder| lineitem.export(folder))?;

    let any_wrong = results.iter().any(|result| result["verified"] == false);
    if let Some(path) = &args.json {
        let report = json!({
            "device": link.device,
            "scale": args.scale,
            "repeats": args.repeats,
            "upload_gb_s": link.upload / 1e9,
            "download_gb_s": link.download / 1e9,
            "results": results,
        });
        std::fs::write(path, format!("{report:#}\n"))?;
    }
    if any_wrong { Err("a result is wrong".into()) } else { Ok(()) }
}

/// The run that warms a side up gives its answer.
async fn measure(args: &QueryArgs, link: &Link, table: &Table, query: &Query) -> Result<Value> {
    let Sessions { stock, gpu } = &args.sessions(table)?;
    let output = run(gpu, query.sql, Batches::Keep).await?.batches;
    let [up, down] =
        [&table.select(&query.reads)?, &output].map(|batches| batches.iter().map(used_bytes).sum::<usize>());
    let floor_ms = 1e3 * (up as f64 / link.upload + down as f64 / link.download);
    let answer = checksum(&output)?;
    drop(output);
    let timed = median_run(gpu, query.sql, Batches::Drop, args.repeats).await?;

    let (mut verified, mut stock_ms) = (None, None);
    if !args.skip_stock {
        let expected = checksum(&run(stock, query.sql, Batches::Keep).await?.batches)?;
        verified = Some(answer == expected && timed.rows == expected.0);
        stock_ms = Some(median_run(stock, query.sql, Batches::Drop, args.repeats).await?.ms());
    }

    let phase = |name| timed.metric(name) as f64 / 1e6;
    let (planning_ms, upload_ms, device_ms) =
        (timed.planning.as_secs_f64() * 1e3, phase("upload_time"), phase("sort_time"));
    println!(
        "{:5} {floor_ms:8.1} {:>8} {:8.1} {planning_ms:8.1} {upload_ms:8.1} {device_ms:8.1} {:8.1}  {}",
        query.name,
        stock_ms.map_or("-".into(), |ms| format!("{ms:.0}")),
        timed.ms(),
        timed.ms() - planning_ms - upload_ms - device_ms,
        verified.map_or("-".into(), |verified| verified.to_string()),
    );
    Ok(json!({
        "name": query.name,
        "rows": table.rows(),
        "result_rows": answer.0,
        "floor_ms": floor_ms,
        "stock_ms": stock_ms,
        "gpu_ms": timed.ms(),
        "planning_ms": planning_ms,
        "upload_ms": upload_ms,
        "device_ms": device_ms,
        "gpu_rows": timed.metric("gpu_rows"),
        "verified": verified,
    }))
}

/// Prints stock's time and the plugin's ratio to it. A star marks a query that ran on the GPU.
async fn compare_sizes(queries: &[Query], sizes: &[NonZero<usize>]) -> Result<()> {
    warm_up(DeviceChoice::Auto).unwrap_or_else(|missing| println!("{missing}"));
    println!("     rows{}", queries.iter().map(|query| format!("{:>14}", query.name)).collect::<String>());
    for rows in sizes.iter().map(|rows| rows.get()) {
        let sessions = Sessions::new(&Table::lineitem_of_rows(rows))?;
        print!("{rows:9}");
        for query in queries {
            let pairs = run_in_turns(&sessions, query.sql, 1 + (600_000 / rows).clamp(3, 101)).await?.split_off(1);
            let (stock, plugin) = (median(pairs.iter().map(|pair| pair.0)), median(pairs.iter().map(|pair| pair.1)));
            print!("{stock:8.2} {:4.2}{}", plugin / stock, if pairs[0].2 > 0 { '*' } else { ' ' });
        }
        println!();
    }
    println!("target: no ratio over 1.05");
    Ok(())
}
