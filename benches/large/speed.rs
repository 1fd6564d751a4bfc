//! What a small budget, a small pool and a large input cost in time.

use std::num::NonZero;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;

use crate::Result;
use crate::source::{Setup, Source};
use crate::support::table::used_bytes;
use crate::support::verify::is_sorted_permutation;
use crate::support::workload::Workload;
use crate::support::{Batches, Outcome, median_run, run, warm_median_run};

/// One query's columns in memory.
struct Case {
    workload: Workload,
    table: Arc<dyn TableProvider>,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl Case {
    fn new(name: &str, scale: f64) -> Result<Self> {
        let workload = Workload::named(name)?;
        let (table, batches) = Source::lineitem(&workload, scale).in_memory()?;
        Ok(Self { workload, table, bytes: batches.iter().map(used_bytes).sum(), batches })
    }

    /// Fails unless the device sorts every row, and rightly.
    async fn time(&self, label: &str, setup: &Setup, repeats: NonZero<usize>) -> Result<Outcome> {
        let (session, sql) = (setup.session(&self.table)?, self.workload.sql());
        let output = run(&session, &sql, Batches::Keep).await?.batches;
        let is_right = is_sorted_permutation(&self.batches, &output, &self.workload.key_options())?;
        drop(output);
        let outcome = median_run(&session, &sql, Batches::Drop, repeats).await?;
        let ms = |name| outcome.metric(name) / 1_000_000;
        println!(
            "{} {label}: {:.1} ms (phases {} + {} + {}), {} runs, {} MB spilled",
            self.workload.name,
            outcome.ms(),
            ms("upload_time"),
            ms("sort_time"),
            ms("download_time"),
            outcome.metric("sorted_runs"),
            outcome.metric("spilled_bytes") / 1_000_000,
        );
        match (is_right, outcome.metric("gpu_rows") == outcome.rows) {
            (true, true) => Ok(outcome),
            (false, _) => Err("the result is wrong".into()),
            (_, false) => Err(format!("it ran on the CPU: {:?}", outcome.cpu_reason()).into()),
        }
    }
}

pub async fn under_a_device_budget(scale: f64, repeats: NonZero<usize>) -> Result<()> {
    for name in ["s06", "s03"] {
        let case = Case::new(name, scale)?;
        let in_core = case.time("in core", &Setup::default(), repeats).await?;
        let budget = Setup::default().with_device_limit(Some(case.bytes / 10));
        let in_parts = case.time("with a tenth on the device", &budget, repeats).await?;
        println!("{name}: {:.2} times the in-core time (target: at most 3)", in_parts.ms() / in_core.ms());
    }
    Ok(())
}

pub async fn under_a_pool(scale: f64, repeats: NonZero<usize>) -> Result<()> {
    let case = Case::new("s06", scale)?;
    let setup = Setup { pool: Some(case.bytes / 4), ..Setup::default() };
    let gpu = case.time("with a pool of a quarter", &setup, repeats).await?;
    // Stock's sorts often starve each other of memory, so it gets several ways to finish.
    let reserving = |mib: usize| setup.config.clone().with_sort_spill_reservation_bytes(mib << 20);
    let one_sort = reserving(case.bytes >> 24).with_repartition_sorts(false);
    let ways = [
        ("a fair pool", setup.clone()),
        ("a greedy pool", Setup { greedy: true, ..setup.clone() }),
        ("a fair pool and 4 MiB for each merge", Setup { config: reserving(4), ..setup.clone() }),
        ("a fair pool and 20 MiB for each merge", Setup { config: reserving(20), ..setup.clone() }),
        ("one sort, with a quarter of the pool for its merge", Setup { config: one_sort, ..setup }),
        ("no limit", Setup::default()),
    ];
    for (way, setup) in ways {
        match warm_median_run(&setup.stock().session(&case.table)?, &case.workload.sql(), repeats).await {
            Ok(stock) => {
                let (times, ms) = (stock.ms() / gpu.ms(), stock.ms());
                println!("s06: {times:.1} times stock, which takes {ms:.0} ms with {way} (target: at least 3)");
                break;
            }
            Err(error) => println!("stock fails with {way}: {:.100}", error.find_root().to_string()),
        }
    }
    Ok(())
}

pub async fn at_ten_times(scale: f64, repeats: NonZero<usize>) -> Result<()> {
    let mut per_row = Vec::new();
    for scale in [scale, 10.0 * scale] {
        let outcome = Case::new("s06", scale)?.time(&format!("at scale {scale}"), &Setup::default(), repeats).await?;
        per_row.push(outcome.ms() / outcome.rows as f64);
    }
    println!("s06: {:.2} times the time a row (target: at most 1.25)", per_row[1] / per_row[0]);
    Ok(())
}
