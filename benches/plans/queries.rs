//! Limits, and sorts of partitions side by side.

use std::num::NonZero;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;

use crate::Result;
use crate::support::table::Table;
use crate::support::verify::{checksum, is_sorted};
use crate::support::{Batches, Sessions, median_run, run};

pub struct Queries {
    sessions: Sessions,
    repeats: NonZero<usize>,
}

impl Queries {
    pub fn new(lineitem: Table, repeats: NonZero<usize>) -> Result<Self> {
        Ok(Self { sessions: Sessions::new(&lineitem)?, repeats })
    }

    pub async fn limits(&self) -> Result<()> {
        for limit in [100, 2000, 10_000, 1_000_000] {
            let sql = format!(
                "SELECT l_extendedprice, l_shipdate, l_orderkey FROM lineitem ORDER BY l_extendedprice DESC LIMIT {limit}"
            );
            // Tied rows may differ, so only the keys are compared.
            let output = self.compare(&format!("LIMIT {limit}"), &sql, &[0]).await?;
            if !is_sorted(&output, &[SortOptions { descending: true, nulls_first: true }])? {
                return Err(format!("{sql}: the result is out of order").into());
            }
        }
        Ok(())
    }

    /// Shows whether the cost model chooses well: as it chooses, and with the device forced.
    pub async fn partitions(&self, rows: usize) -> Result<()> {
        self.sessions.gpu.sql("SET gpu_sort.windows = false").await?;
        for choice in ["default", "forced"] {
            if choice == "forced" {
                self.sessions.gpu.sql("SET gpu_sort.min_rows = 0").await?;
            }
            for (width, columns) in [("narrow", "l_suppkey, l_extendedprice"), ("wide", "*")] {
                let window = "row_number() OVER (PARTITION BY l_suppkey ORDER BY l_extendedprice)";
                let sql = format!("SELECT l_suppkey AS key, {window}, {columns} FROM lineitem");
                self.compare(&format!("{rows} {width} {choice}"), &sql, &[0, 1]).await?;
            }
        }
        Ok(())
    }

    /// Prints both times, and checks that both results hold the same rows in the columns `compared`.
    async fn compare(&self, name: &str, sql: &str, compared: &[usize]) -> Result<Vec<RecordBatch>> {
        let Sessions { stock, gpu } = &self.sessions;
        let digest = |batches: &[RecordBatch]| -> Result<_> {
            let columns: std::result::Result<Vec<_>, _> = batches.iter().map(|batch| batch.project(compared)).collect();
            Ok(checksum(&columns?)?)
        };
        let expected = digest(&run(stock, sql, Batches::Keep).await?.batches)?;
        let output = run(gpu, sql, Batches::Keep).await?.batches;
        if digest(&output)? != expected {
            return Err(format!("{sql}: the result differs from stock's").into());
        }
        let stock = median_run(stock, sql, Batches::Drop, self.repeats).await?;
        let gpu = median_run(gpu, sql, Batches::Drop, self.repeats).await?;
        let (speed_up, gpu_rows) = (stock.ms() / gpu.ms(), gpu.metric("gpu_rows"));
        println!("{name:24} {:11.1} {:10.1} {speed_up:9.2} {gpu_rows:10}", stock.ms(), gpu.ms());
        Ok(output)
    }
}
