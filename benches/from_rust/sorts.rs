//! Large sorts through SQL, beside the time that the link needs for their bytes.

use std::num::NonZero;

use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::{DeviceChoice, GpuInfo, warm_up};
use serde_json::json;

use crate::support::table::{Table, used_bytes};
use crate::support::verify::is_sorted_permutation;
use crate::support::workload::Workload;
use crate::support::{Batches, Sessions, median_run, run};
use crate::{Result, shapes};

pub async fn of_lineitem(scale: f64, runs: NonZero<usize>) -> Result<()> {
    let (link, lineitem) = (Link::measure()?, Table::lineitem(scale));
    let (Sessions { stock, gpu }, resident) = (Sessions::new(&lineitem)?, Sessions::resident(&lineitem)?.gpu);
    run(&stock, &Workload::named("s01")?.sql(), Batches::Drop).await?;
    for workload in Workload::all() {
        let sql = workload.sql();
        let row = json!({
            "Query": workload.name,
            "Keys": workload.keys.join(", ").replace("l_", ""),
            "Other columns": workload.payload.len(),
            "Link floor": link.floor_ms(&lineitem, &workload)?,
            "GPU": checked_ms(&gpu, &lineitem, &workload, runs).await?,
            "Collected": median_run(&gpu, &sql, Batches::Keep, runs).await?.ms(),
            "Table on the GPU": checked_ms(&resident, &lineitem, &workload, runs).await?,
            "Stock, one run": run(&stock, &sql, Batches::Drop).await?.ms(),
        });
        println!("{row}");
    }
    eprintln!("targets, as geometric means: 1.25 times the floor, and 0.6 times for a table on the GPU");
    Ok(())
}

pub async fn of_other_data(scale: f64, runs: NonZero<usize>) -> Result<()> {
    let (link, lineitem) = (Link::measure()?, Table::lineitem(scale));
    for (name, title) in shapes::ALL {
        let (table, workload) = shapes::generate(name, &lineitem)?;
        let ms = checked_ms(&Sessions::new(&table)?.gpu, &table, &workload, runs).await?;
        println!("{}", json!({"Data": title, "Link floor": link.floor_ms(&table, &workload)?, "GPU": ms}));
    }
    Ok(())
}

/// The run that warms the session up gives its answer.
async fn checked_ms(session: &SessionContext, table: &Table, workload: &Workload, runs: NonZero<usize>) -> Result<f64> {
    let output = run(session, &workload.sql(), Batches::Keep).await?.batches;
    if !is_sorted_permutation(&table.select(&workload.columns())?, &output, &workload.key_options())? {
        return Err(format!("the result of {} is wrong", workload.name).into());
    }
    drop(output);
    let timed = median_run(session, &workload.sql(), Batches::Drop, runs).await?;
    eprintln!("{}: {}", workload.name, timed.phases());
    Ok(timed.ms())
}

/// The rates of copies from and to pinned memory, in bytes a second.
struct Link {
    upload: f64,
    download: f64,
}

impl Link {
    fn measure() -> Result<Self> {
        warm_up(DeviceChoice::Auto)?;
        let (upload, download) = GpuInfo::measure_link(DeviceChoice::Auto)?;
        eprintln!("{:.1} GB/s up, {:.1} GB/s down", upload / 1e9, download / 1e9);
        Ok(Self { upload, download })
    }

    /// To send the rows' Arrow bytes up once and down once.
    fn floor_ms(&self, table: &Table, workload: &Workload) -> Result<f64> {
        let bytes: usize = table.select(&workload.columns())?.iter().map(used_bytes).sum();
        Ok(1e3 * bytes as f64 * (1.0 / self.upload + 1.0 / self.download))
    }
}
