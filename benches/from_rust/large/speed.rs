//! What a small budget, a small pool and a large input cost in time.

use std::num::NonZero;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;

use super::report;
use super::source::{Setup, Source};
use crate::Result;
use crate::support::table::used_bytes;
use crate::support::verify::is_sorted_permutation;
use crate::support::workload::Workload;
use crate::support::{Batches, median_run, run};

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
    async fn time(&self, label: &str, setup: &Setup, runs: NonZero<usize>) -> Result<()> {
        let (session, sql) = (setup.session(&self.table)?, self.workload.sql());
        let output = run(&session, &sql, Batches::Keep).await?.batches;
        let is_right = is_sorted_permutation(&self.batches, &output, &self.workload.key_options())?;
        drop(output);
        let outcome = median_run(&session, &sql, Batches::Drop, runs).await?;
        report(&format!("{} {label}", self.workload.name), outcome.ms());
        eprintln!("{}, {} runs", outcome.phases(), outcome.metric("sorted_runs"));
        match (is_right, outcome.metric("gpu_rows") == outcome.rows) {
            (true, true) => Ok(()),
            (false, _) => Err("the result is wrong".into()),
            (_, false) => Err(format!("it ran on the CPU: {:?}", outcome.cpu_reason()).into()),
        }
    }
}

pub async fn under_limits(scale: f64, runs: NonZero<usize>) -> Result<()> {
    for name in ["s06", "s03"] {
        let case = Case::new(name, scale)?;
        case.time("without a limit", &Setup::default(), runs).await?;
        let budget = Setup::default().with_device_limit(Some(case.bytes / 10));
        case.time("with a device budget of a tenth of the data", &budget, runs).await?;
        eprintln!("target: at most 3 times the time without a limit");
    }
    let case = Case::new("s06", scale)?;
    let setup = Setup { pool: Some(case.bytes / 4), ..Setup::default() };
    case.time("with a memory pool of a quarter of the data", &setup, runs).await?;

    // Stock's sorts of several partitions starve each other of memory, so it gets one sort, and room for its merge.
    let config = setup.config.clone().with_sort_spill_reservation_bytes(case.bytes / 16).with_repartition_sorts(false);
    let stock =
        run(&Setup { config, ..setup }.stock().session(&case.table)?, &case.workload.sql(), Batches::Drop).await?;
    report("The same on stock, tuned so that it finishes, one run", stock.ms());
    eprintln!("target: 3 times as fast as stock");
    Ok(())
}

pub async fn at_ten_times(scale: f64, runs: NonZero<usize>) -> Result<()> {
    Case::new("s06", 10.0 * scale)?.time("of ten times the rows", &Setup::default(), runs).await?;
    eprintln!("target: at most 1.25 times the time a row");
    Ok(())
}
