//! The first rows of a sorted table, and a page from its middle.

use std::num::NonZero;

use datafusion::arrow::compute::concat_batches;
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use serde_json::json;

use crate::Result;
use crate::support::table::Table;
use crate::support::{Batches, Sessions, median_run, run};

const SORTED: &str = "SELECT l_extendedprice, l_shipdate, l_orderkey FROM lineitem ORDER BY l_extendedprice DESC";

pub async fn compare(scale: f64, runs: NonZero<usize>) -> Result<()> {
    warm_up(DeviceChoice::Auto)?;
    let lineitem = Table::lineitem(scale);
    let (Sessions { stock, gpu }, resident) = (Sessions::new(&lineitem)?, Sessions::resident(&lineitem)?.gpu);
    for limit in ["LIMIT 100", "LIMIT 10000", "LIMIT 100 OFFSET 100000"] {
        let (sql, mut row, mut keys) = (format!("{SORTED} {limit}"), json!({"Limit": limit}), Vec::new());
        for (side, session) in [("Stock", &stock), ("With the plugin", &gpu), ("Table on the GPU", &resident)] {
            // Tied rows may differ, so only the keys are compared.
            let first = run(session, &sql, Batches::Keep).await?;
            keys.push(concat_batches(&first.plan.schema(), &first.batches)?.column(0).to_data());
            row[side] = median_run(session, &sql, Batches::Drop, runs).await?.ms().into();
        }
        if keys.iter().any(|of_side| *of_side != keys[0]) {
            return Err(format!("{sql}: the result differs from stock's").into());
        }
        println!("{row}");
    }
    eprintln!("target: 10 ms for a table on the GPU");
    Ok(())
}
