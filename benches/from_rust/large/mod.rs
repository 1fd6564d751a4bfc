//! Sorts beyond the device's budget and the memory pool, and many sorts at once.

pub mod memory;
mod rows;
mod source;
mod speed;
pub mod stress;

use std::num::NonZero;

use datafusion_gpu_sort::{DeviceChoice, warm_up};
use serde_json::json;

use crate::Result;

pub async fn time_all(scale: f64, runs: NonZero<usize>) -> Result<()> {
    warm_up(DeviceChoice::Auto)?;
    speed::under_limits(scale, runs).await?;
    speed::at_ten_times(scale, runs).await?;
    let mut times = Vec::new();
    for _ in 0..runs.get() {
        times.push(rows::sort_ms().await?);
    }
    report("2^32 + 1 rows of 5 bytes, generated, sorted and checked", crate::support::median(times.into_iter()));
    Ok(())
}

fn report(case: &str, ms: f64) {
    println!("{}", json!({"Case": case, "Time": ms}));
}
