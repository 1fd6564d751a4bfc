//! Data that is unlike TPC-H's, and its table in other layouts.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::compute::take_record_batch;
use datafusion::error::Result;
use rand::prelude::*;

use crate::support::in_parallel;
use crate::support::table::{BATCH_ROWS, Table};
use crate::support::workload::Workload;

/// Names and titles. The first five have a row number beside their key.
pub const ALL: [(&str, &str); 7] = [
    ("int64", "Random Int64 over the full range"),
    ("float64", "Float64 with 10% nulls"),
    ("zipf", "Zipf keys"),
    ("uuid", "UUID strings"),
    ("url", "URLs with long shared prefixes"),
    ("batch1024", "s06 in batches of 1,024 rows"),
    ("partition1", "s06 in one partition"),
];

/// As many rows as `lineitem` has.
pub fn generate(name: &'static str, lineitem: &Table) -> Result<(Table, Workload)> {
    let s06 = Workload { name, ..Workload::named("s06").expect("the benchmark has it") };
    let s06_batches = || lineitem.select(&s06.columns());
    let key: fn(&mut StdRng) -> ArrayRef = match name {
        "int64" => |random| Arc::new(Int64Array::from_iter_values(rows(|| random.random()))),
        "float64" => |random| {
            Arc::new(
                rows(|| random.random_bool(0.9).then(|| 2e6 * random.random::<f64>() - 1e6)).collect::<Float64Array>(),
            )
        },
        "zipf" => |random| Arc::new(Int64Array::from_iter_values(rows(|| zipf(random)))),
        "uuid" => |random| Arc::new(StringViewArray::from_iter_values(rows(|| uuid(random))).gc()),
        "url" => |random| Arc::new(StringViewArray::from_iter_values(rows(|| url(random))).gc()),
        "batch1024" => return Ok((Table::of_batches("lineitem", recut(&s06_batches()?, 1024)?), s06)),
        _ => {
            let batches = s06_batches()?;
            return Ok((Table { name: "lineitem", schema: batches[0].schema(), partitions: vec![batches] }, s06));
        }
    };
    let batches = in_parallel(lineitem.rows().div_ceil(BATCH_ROWS), |batch| {
        let ids = Int64Array::from_iter_values((batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS).map(|row| row as i64));
        let key = key(&mut StdRng::seed_from_u64(batch as u64));
        RecordBatch::try_from_iter_with_nullable([("k", key, true), ("id", Arc::new(ids), false)])
    });
    let workload = Workload { name, table: "t", keys: vec!["k"], payload: vec!["id"] };
    Ok((Table::of_batches("t", batches.into_iter().collect::<Result<_, _>>()?), workload))
}

fn rows<T>(value: impl FnMut() -> T) -> impl Iterator<Item = T> {
    std::iter::repeat_with(value).take(BATCH_ROWS)
}

/// Rank r of ten million has a share in proportion to 1 / r. Ranks are scattered over all 64 bits.
fn zipf(random: &mut StdRng) -> i64 {
    (1e7f64.powf(random.random()) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) as i64
}

fn uuid(random: &mut StdRng) -> String {
    let hex = format!("{:032x}", random.random::<u128>());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn url(random: &mut StdRng) -> String {
    let department = ["books", "electronics", "garden", "groceries"][random.random_range(0..4)];
    let (category, item) = (random.random_range(0..1000), random.random::<u32>());
    format!("https://www.example.com/catalog/{department}/categories/{category}/products/item?id={item}")
}

/// Batches of `rows` rows that own their buffers.
fn recut(batches: &[RecordBatch], rows: usize) -> Result<Vec<RecordBatch>> {
    let cut = in_parallel(batches.len(), |index| {
        let (batch, all) = (&batches[index], batches[index].num_rows());
        let part = |first: usize| Int64Array::from_iter_values(first as i64..all.min(first + rows) as i64);
        (0..all).step_by(rows).map(|first| take_record_batch(batch, &part(first))).collect::<Vec<_>>()
    });
    Ok(cut.into_iter().flatten().collect::<Result<_, _>>()?)
}
