//! Shapes on which a GPU sort may lose: their time and peak memory beside stock's, under default options.
//!
//! Allocators keep memory, so each side of each shape has a process of its own.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use clap::ValueEnum;
use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use serde_json::json;

use crate::peak_memory::Idle;
use crate::support::table::{BATCH_ROWS, Table};
use crate::support::{Batches, Sessions, in_parallel, median, run};
use crate::{Result, child, printed_by};

const LINEITEM_SCALE: f64 = 0.5;
const SHORT_RUN_MS: f64 = 40.0;
const BY_KEY: &str = "SELECT id, v FROM t ORDER BY k";

/// Where the table `t` comes from.
enum Source {
    Parquet,
    Lineitem,
    /// So many rows of `id`, a unique key `k`, and the column `v` that the function makes of the ids.
    Generated(usize, fn(&[i64]) -> ArrayRef),
}

/// In each query the first column is an Int64, whose sequence the keys determine.
const SHAPES: [(&str, Source, &str); 12] = [
    ("Parquet, all 16 columns", Source::Parquet, "SELECT * FROM t ORDER BY l_shipdate, l_orderkey"),
    ("Parquet in key order, under a limit", Source::Parquet, "SELECT * FROM t ORDER BY l_orderkey LIMIT 5000"),
    (
        "Keys that are not selected",
        Source::Lineitem,
        "SELECT l_orderkey FROM t ORDER BY l_comment, l_shipdate, l_orderkey",
    ),
    (
        "Computed keys",
        Source::Lineitem,
        "SELECT l_orderkey FROM t ORDER BY l_shipmode || l_returnflag, l_extendedprice * (1 - l_discount), l_orderkey",
    ),
    (
        "Values of 10 KB, Utf8",
        Source::Generated(200_000, |ids| Arc::new(StringArray::from_iter_values(text(ids, 10_000)))),
        BY_KEY,
    ),
    ("Values of 10 KB, views", Source::Generated(200_000, |ids| views(ids, 10_000)), BY_KEY),
    ("Values of 300 bytes, views", Source::Generated(4_000_000, |ids| views(ids, 300)), BY_KEY),
    (
        "A join repeats 100 values of 100 KB",
        Source::Generated(100, |ids| views(ids, 100_000)),
        "SELECT value, v FROM range(1000000) JOIN t ON value % 100 = id ORDER BY value * 7919 % 1000003",
    ),
    (
        "A join repeats 50 values of 20 KB",
        Source::Generated(50, |ids| views(ids, 20_000)),
        "SELECT value, v FROM range(40000) JOIN t ON value % 50 = id ORDER BY value * 7919 % 1000003",
    ),
    (
        "A join repeats 10,000 values of 100 bytes",
        Source::Generated(10_000, |ids| views(ids, 100)),
        "SELECT value, v FROM range(3000000) JOIN t ON value % 10000 = id ORDER BY value * 7919 % 10000019",
    ),
    ("Vectors of 768 floats", Source::Generated(500_000, vectors), BY_KEY),
    ("Lists of up to 20 numbers", Source::Generated(5_000_000, lists), BY_KEY),
];

fn text(ids: &[i64], bytes: usize) -> impl Iterator<Item = String> {
    ids.iter().map(move |id| format!("{id:010}").repeat(bytes / 10))
}

fn views(ids: &[i64], bytes: usize) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(text(ids, bytes)))
}

fn vectors(ids: &[i64]) -> ArrayRef {
    let floats = Float32Array::from_iter_values((0..ids.len() * 768).map(|index| index as f32));
    Arc::new(FixedSizeListArray::new(
        Arc::new(Field::new_list_field(DataType::Float32, false)),
        768,
        Arc::new(floats),
        None,
    ))
}

fn lists(ids: &[i64]) -> ArrayRef {
    Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(ids.iter().map(|id| Some((0..id % 21).map(Some)))))
}

fn generate(rows: usize, column: fn(&[i64]) -> ArrayRef) -> Result<Table> {
    let batches = in_parallel(rows.div_ceil(BATCH_ROWS), |batch| {
        let ids: Vec<i64> = (batch * BATCH_ROWS..rows.min((batch + 1) * BATCH_ROWS)).map(|row| row as i64).collect();
        let keys = Int64Array::from_iter_values(ids.iter().map(|id| id.wrapping_mul(0x1e37_79b9_7f4a_7c15)));
        let values = column(&ids);
        RecordBatch::try_from_iter([
            ("id", Arc::new(Int64Array::from(ids)) as _),
            ("k", Arc::new(keys) as _),
            ("v", values),
        ])
    });
    Ok(Table::of_batches("t", batches.into_iter().collect::<std::result::Result<_, _>>()?))
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Side {
    Stock,
    Plugin,
}

/// Milliseconds, peak megabytes, and a digest of the first column.
type Sample = (f64, f64, i64);

pub async fn compare(runs: NonZero<usize>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("lineitem.parquet");
    Table::lineitem(LINEITEM_SCALE).write_parquet(&file).await?;
    for (index, (name, ..)) in SHAPES.iter().enumerate() {
        let sample = |side: &str, runs: usize| -> Result<Sample> {
            let mut child = child(["one-hazard", "--runs", &runs.to_string(), &index.to_string(), side])?;
            Ok(serde_json::from_value(printed_by(child.arg(&file))?)?)
        };
        let (mut runs, mut stock) = (runs.get(), sample("stock", runs.get())?);
        // Short runs are noisier, so both sides get more of them.
        if stock.0 < SHORT_RUN_MS {
            runs *= 10;
            stock = sample("stock", runs)?;
        }
        let plugin = sample("plugin", runs)?;
        if stock.2 != plugin.2 {
            return Err(format!("the answers for {name} differ").into());
        }
        let row = json!({
            "Shape": name, "Stock": stock.0, "With the plugin": plugin.0, "Stock's MB": stock.1, "The plugin's MB": plugin.1
        });
        println!("{row}");
    }
    eprintln!("targets: at most 1.05 times stock's time, and 2 times its memory");
    Ok(())
}

/// Prints one [`Sample`].
pub async fn sample(shape: usize, side: Side, parquet: &Path, runs: NonZero<usize>) -> Result<()> {
    let (_, source, sql) = &SHAPES[shape];
    let Sessions { stock, gpu } = match source {
        Source::Parquet => Sessions::over_parquet("t", parquet).await?,
        Source::Lineitem => Sessions::over("t", Arc::new(Table::lineitem(LINEITEM_SCALE).provider()?))?,
        Source::Generated(rows, column) => Sessions::new(&generate(*rows, *column)?)?,
    };
    let session = if side == Side::Plugin { warm_up(DeviceChoice::Auto).map(|()| &gpu)? } else { &stock };
    // These start the threads, and load the code that any sort needs. The plugin may use the stock sort too.
    for session in [&stock, session] {
        run(session, "SELECT value FROM range(100000) ORDER BY -value", Batches::Drop).await?;
    }

    let idle = Idle::now()?;
    run(session, sql, Batches::Drop).await?;
    let (mut times, mut peaks) = (Vec::new(), Vec::new());
    for _ in 0..runs.get() {
        let (outcome, peak) = idle.peak_of(run(session, sql, Batches::Drop)).await?;
        times.push(outcome?.ms());
        peaks.push(peak);
    }
    let batches = run(session, sql, Batches::Keep).await?.batches;
    let ids = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
    let digest = ids.fold(0i64, |digest, &id| digest.wrapping_mul(31).wrapping_add(id));
    println!("{}", serde_json::to_string::<Sample>(&(median(times.into_iter()), median(peaks.into_iter()), digest))?);
    Ok(())
}
