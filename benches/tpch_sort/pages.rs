//! Pages of a sorted table, as a user who explores it asks for them.

use std::error::Error;
use std::num::NonZero;

use datafusion::arrow::array::RecordBatch;

use crate::support::verify::checksum;
use crate::support::{Batches, Sessions, median_run, run};

const SORTED: &str = "SELECT l_extendedprice, l_shipdate, l_orderkey FROM lineitem ORDER BY l_extendedprice DESC";

/// The run that warms a side up gives its answer. Tied rows may differ, so only the keys are compared.
pub async fn compare(
    Sessions { stock, gpu }: &Sessions,
    repeats: NonZero<usize>,
    skip_stock: bool,
) -> Result<(), Box<dyn Error>> {
    for page in ["LIMIT 100", "LIMIT 100 OFFSET 1000000"] {
        let (sql, mut answers) = (format!("{SORTED} {page}"), Vec::new());
        print!("{page:25}");
        for (side, session) in [("gpu", gpu), ("stock", stock)].into_iter().take(if skip_stock { 1 } else { 2 }) {
            let output = run(session, &sql, Batches::Keep).await?.batches;
            answers.push(checksum(
                &output.iter().map(|batch| batch.project(&[0])).collect::<Result<Vec<RecordBatch>, _>>()?,
            )?);
            print!(" {side} {:8.1}", median_run(session, &sql, Batches::Drop, repeats).await?.ms());
        }
        println!();
        if answers.iter().any(|answer| *answer != answers[0]) {
            return Err(format!("{sql}: the result differs from stock's").into());
        }
    }
    println!("target: 10 ms, and faster than stock");
    Ok(())
}
