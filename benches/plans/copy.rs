//! From one Parquet file to one sorted Parquet file. `benches/peers.py` times DuckDB on the same job.

use std::num::NonZero;
use std::path::Path;

use serde_json::json;

use crate::Result;
use crate::support::table::{Table, sql_string};
use crate::support::{Sessions, warm_median_run};

const ORDER: &str = "l_shipdate, l_orderkey, l_linenumber";
/// Every engine writes with this.
const CODEC: &str = "snappy";

/// Leaves the files in `folder`, with a description of the job.
pub async fn compare(scale: f64, folder: &Path, repeats: NonZero<usize>) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    Table::lineitem(scale).write_parquet(&folder.join("input.parquet")).await?;
    let Sessions { stock, gpu } = Sessions::over_parquet("t", &folder.join("input.parquet")).await?;
    let sorted = format!("SELECT * FROM t ORDER BY {ORDER}");
    let copy = |query: &str, name: &str| {
        format!("COPY ({query}) TO {} OPTIONS ('format.compression' '{CODEC}')", sql_string(&folder.join(name)))
    };
    for (name, session, sql) in [
        ("Reading and sorting", &gpu, sorted.clone()),
        ("COPY with the plugin", &gpu, copy(&sorted, "gpu.parquet")),
        ("COPY with stock", &stock, copy(&sorted, "stock.parquet")),
    ] {
        println!("{name}: {:.0} ms", warm_median_run(session, &sql, repeats).await?.ms());
    }
    let job = json!({ "order": ORDER, "codec": CODEC, "repeats": repeats });
    Ok(std::fs::write(folder.join("job.json"), job.to_string())?)
}
