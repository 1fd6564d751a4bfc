//! Shapes on which a GPU sort may lose: their time and peak memory beside stock's, under default options.
//!
//! Allocators keep memory, so each side of each shape has a process of its own.

use std::num::NonZero;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion_gpu_sort::{DeviceChoice, warm_up};

use crate::Result;
use crate::support::resident::with_peak;
use crate::support::table::{BATCH_ROWS, Table};
use crate::support::{Batches, Sessions, in_parallel, median_run, run};

const LINEITEM_SCALE: f64 = 2.0;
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
    ("Parquet, all columns", Source::Parquet, "SELECT * FROM t ORDER BY l_shipdate, l_orderkey"),
    ("Parquet, pruned by a limit", Source::Parquet, "SELECT * FROM t ORDER BY l_orderkey LIMIT 5000"),
    ("keys not selected", Source::Lineitem, "SELECT l_orderkey FROM t ORDER BY l_comment, l_shipdate, l_orderkey"),
    (
        "computed keys",
        Source::Lineitem,
        "SELECT l_orderkey FROM t ORDER BY l_shipmode || l_returnflag, l_extendedprice * (1 - l_discount), l_orderkey",
    ),
    (
        "10 KB values, Utf8",
        Source::Generated(200_000, |ids| Arc::new(StringArray::from_iter_values(text(ids, 10_000)))),
        BY_KEY,
    ),
    ("10 KB values, views", Source::Generated(200_000, |ids| views(ids, 10_000)), BY_KEY),
    ("300 B values, views", Source::Generated(4_000_000, |ids| views(ids, 300)), BY_KEY),
    (
        "join repeats 100 KB",
        Source::Generated(100, |ids| views(ids, 100_000)),
        "SELECT value, v FROM range(1000000) JOIN t ON value % 100 = id ORDER BY value * 7919 % 1000003",
    ),
    (
        "join repeats 20 KB",
        Source::Generated(50, |ids| views(ids, 20_000)),
        "SELECT value, v FROM range(40000) JOIN t ON value % 50 = id ORDER BY value * 7919 % 1000003",
    ),
    (
        "join repeats 100 B",
        Source::Generated(10_000, |ids| views(ids, 100)),
        "SELECT value, v FROM range(10000000) JOIN t ON value % 10000 = id ORDER BY value * 7919 % 10000019",
    ),
    ("vectors of 768 floats", Source::Generated(500_000, vectors), BY_KEY),
    ("lists of up to 20", Source::Generated(5_000_000, lists), BY_KEY),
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

/// Milliseconds, peak bytes, `gpu_rows`, and a digest of the first column.
type Sample = (f64, usize, usize, i64);

pub async fn compare(repeats: NonZero<usize>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("lineitem.parquet");
    Table::lineitem(LINEITEM_SCALE).write_parquet(&file).await?;
    println!("shape                        stock ms  plugin ms   ratio  stock MB  plugin MB   ratio   gpu_rows");
    for (index, (name, ..)) in SHAPES.iter().enumerate() {
        let sample = |side: &str, repeats: usize| -> Result<Sample> {
            let mut child = Command::new(std::env::current_exe()?);
            child.args(["--hazard", &index.to_string(), "--repeats", &repeats.to_string(), side]).arg(&file);
            let output = child.stderr(std::process::Stdio::inherit()).output()?;
            Ok(serde_json::from_slice(&output.stdout)?)
        };
        let (mut repeats, mut stock) = (repeats.get(), sample("--stock-over", repeats.get())?);
        // Short runs are noisier, so both sides get more of them.
        if stock.0 < SHORT_RUN_MS {
            repeats *= 10;
            stock = sample("--stock-over", repeats)?;
        }
        let plugin = sample("--plugin-over", repeats)?;
        if stock.3 != plugin.3 {
            return Err(format!("the answers for {name} differ").into());
        }
        let [stock_mb, plugin_mb] = [stock.1, plugin.1].map(|bytes| bytes as f64 / 1e6);
        let (time, memory) = (plugin.0 / stock.0, plugin_mb / stock_mb);
        println!(
            "{name:27} {:9.1} {:10.1} {time:7.2} {stock_mb:9.0} {plugin_mb:10.0} {memory:7.2} {:10}",
            stock.0, plugin.0, plugin.2
        );
    }
    println!("targets: at most 1.05 times stock's time, and 2 times its memory");
    Ok(())
}

/// Prints one [`Sample`]. The run that gives the peak is also the warm-up.
pub async fn sample(shape: usize, with_plugin: bool, parquet: &Path, repeats: NonZero<usize>) -> Result<()> {
    let (_, source, sql) = &SHAPES[shape];
    let Sessions { stock, gpu } = match source {
        Source::Parquet => Sessions::over_parquet("t", parquet).await?,
        Source::Lineitem => Sessions::over("t", Arc::new(Table::lineitem(LINEITEM_SCALE).provider()?))?,
        Source::Generated(rows, column) => Sessions::new(&generate(*rows, *column)?)?,
    };
    let session = if with_plugin { warm_up(DeviceChoice::Auto).map(|()| &gpu)? } else { &stock };
    // These start the threads, and load the code that any sort needs. The plugin may use the stock sort too.
    for session in [&stock, session] {
        run(session, "SELECT value FROM range(100000) ORDER BY -value", Batches::Drop).await?;
    }

    let (first, peak) = with_peak(run(session, sql, Batches::Drop)).await?;
    drop(first?);
    let median = median_run(session, sql, Batches::Drop, repeats).await?;
    let batches = run(session, sql, Batches::Keep).await?.batches;
    let ids = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
    let digest = ids.fold(0i64, |digest, &id| digest.wrapping_mul(31).wrapping_add(id));
    println!("{}", serde_json::to_string::<Sample>(&(median.ms(), peak, median.metric("gpu_rows"), digest))?);
    Ok(())
}
