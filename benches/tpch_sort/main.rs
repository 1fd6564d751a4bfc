//! Sorts TPC-H `lineitem` through SQL, with and without the plugin, beside the link floor.

mod cold;
#[path = "../support/link.rs"]
mod link;
mod pages;
mod shapes;
#[path = "../support/mod.rs"]
mod support;

use std::error::Error;

use clap::Parser;
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use serde_json::{Value, json};

use self::link::Link;
use self::support::args::QueryArgs;
use self::support::table::{Table, used_bytes};
use self::support::verify::is_sorted_permutation;
use self::support::workload::Workload;
use self::support::{Batches, Sessions, median_run, run, summarize, warm_median_run};

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    common: QueryArgs,
    /// Put the table's rows in random order first
    #[arg(long)]
    shuffle: bool,
    /// Also sort data unlike TPC-H's
    #[arg(long)]
    shapes: bool,
    /// Also time the first query of a fresh process
    #[arg(long)]
    cold: bool,
    #[arg(long, hide = true)]
    cold_child: bool,
}

struct Bench {
    args: QueryArgs,
    link: Link,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let Args { common: args, shuffle, shapes: all_shapes, cold, cold_child } = Args::parse();
    if cold_child {
        return cold::measure(args.scale).await;
    }
    if cold {
        cold::in_child(args.scale)?;
    }
    let is_named = |name: &str| args.queries.iter().any(|named| named == name);
    let shapes: Vec<_> = shapes::NAMES.into_iter().filter(|name| all_shapes || is_named(name)).collect();
    let named = args.queries.iter().filter(|name| !shapes.contains(&name.as_str())).map(|name| Workload::named(name));
    let workloads = if args.queries.is_empty() { Workload::all() } else { named.collect::<Result<_, _>>()? };

    warm_up(DeviceChoice::Auto)?;
    let link = Link::measure()?;
    let lineitem = Table::lineitem(args.scale);
    let lineitem = if shuffle { lineitem.shuffled()? } else { lineitem };
    println!("{} rows in {} partitions; times in ms", lineitem.rows(), lineitem.partitions.len());
    let bench = Bench { args, link };

    println!("query         floor    stock      gpu  collected     plan   upload     sort download  verified");
    let mut results = Vec::new();
    for workload in &workloads {
        results.push(bench.measure(&lineitem, workload).await?);
    }
    summarize(&results, "stock_ms", "gpu_ms");
    summarize(&results, "gpu_ms", "floor_ms");
    summarize(&results, "gpu_collected_ms", "floor_ms");
    let on_device = results.iter().filter_map(|result| result["sort_ms"].as_f64());
    println!("sort_ms: geometric mean {:.1}", (on_device.map(f64::ln).sum::<f64>() / results.len() as f64).exp());
    if bench.args.resident {
        pages::compare(&Sessions::resident(&lineitem)?, bench.args.repeats, bench.args.skip_stock).await?;
    }
    for name in shapes {
        let (table, workload) = shapes::generate(name, &lineitem)?;
        results.push(bench.measure(&table, &workload).await?);
    }
    summarize(&results[workloads.len()..], "gpu_ms", "floor_ms");
    bench.args.export.iter().try_for_each(|folder| lineitem.export(folder))?;

    let all_verified = results.iter().all(|result| result["verified"] == true);
    if let Some(path) = &bench.args.json {
        let report = json!({
            "device": bench.link.device,
            "scale": bench.args.scale,
            "repeats": bench.args.repeats,
            "resident": bench.args.resident,
            "shuffled": shuffle,
            "upload_gb_s": bench.link.upload / 1e9,
            "download_gb_s": bench.link.download / 1e9,
            "results": results,
        });
        std::fs::write(path, format!("{report:#}\n"))?;
    }
    if all_verified { Ok(()) } else { Err("a result is wrong".into()) }
}

impl Bench {
    async fn measure(&self, table: &Table, workload: &Workload) -> Result<Value, Box<dyn Error>> {
        let (Sessions { stock, gpu }, sql) = (&self.args.sessions(table)?, workload.sql());
        let input = table.select(&workload.columns())?;
        let bytes: usize = input.iter().map(used_bytes).sum();
        let floor_ms = 1e3 * bytes as f64 * (1.0 / self.link.upload + 1.0 / self.link.download);

        let output = run(gpu, &sql, Batches::Keep).await?.batches;
        let correct = is_sorted_permutation(&input, &output, &workload.key_options())?;
        drop(output);
        let streamed = median_run(gpu, &sql, Batches::Drop, self.args.repeats).await?;
        let collected = median_run(gpu, &sql, Batches::Keep, self.args.repeats).await?;
        let stock = match self.args.skip_stock {
            true => None,
            false => Some(warm_median_run(stock, &sql, self.args.repeats).await?),
        };
        let rows = table.rows();
        let verified = correct && [&streamed, &collected].into_iter().chain(&stock).all(|outcome| outcome.rows == rows);

        let stock_ms = stock.map(|outcome| outcome.ms());
        let phase = |name| streamed.metric(name) as f64 / 1e6;
        println!(
            "{:10} {floor_ms:8.1} {:>8} {:8.1} {:10.1} {:8.1} {:8.1} {:8.1} {:8.1}  {verified}",
            workload.name,
            stock_ms.map_or("-".into(), |ms| format!("{ms:.0}")),
            streamed.ms(),
            collected.ms(),
            streamed.planning.as_secs_f64() * 1e3,
            phase("upload_time"),
            phase("sort_time"),
            phase("download_time"),
        );
        Ok(json!({
            "name": workload.name,
            "rows": rows,
            "floor_ms": floor_ms,
            "stock_ms": stock_ms,
            "gpu_ms": streamed.ms(),
            "gpu_collected_ms": collected.ms(),
            "planning_ms": streamed.planning.as_secs_f64() * 1e3,
            "upload_ms": phase("upload_time"),
            "sort_ms": phase("sort_time"),
            "download_ms": phase("download_time"),
            "gpu_rows": streamed.metric("gpu_rows"),
            "verified": verified,
        }))
    }
}
