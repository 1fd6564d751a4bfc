//! More rows than 32 bits can number.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array, UInt32Array};
use datafusion::arrow::datatypes::{UInt8Type, UInt32Type};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use super::source::{Setup, Source};
use crate::Result;
use crate::support::cores;
use crate::support::table::BATCH_ROWS;

const ROWS: usize = (1 << 32) + 1;

/// A bijection of the 32-bit numbers, so the input has each key once, and that of its last row twice.
fn key_of(row: usize) -> u32 {
    let mixed = (row as u32).wrapping_mul(0x9e37_79b1);
    (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b)
}

fn payload_of(key: u32) -> u8 {
    (key.wrapping_mul(0xc2b2_ae35) >> 24) as u8
}

/// The right result is 0, 0, 1, 2, ... and each key's payload.
pub async fn sort_ms() -> Result<f64> {
    let source = Source::new(|partition| {
        (partition * BATCH_ROWS..ROWS).step_by(cores() * BATCH_ROWS).map(move |first| {
            let keys = UInt32Array::from_iter_values((first..ROWS.min(first + BATCH_ROWS)).map(key_of));
            let payload: UInt8Array = keys.unary(payload_of);
            let columns: [(_, ArrayRef); 2] = [("key", Arc::new(keys)), ("payload", Arc::new(payload))];
            RecordBatch::try_from_iter(columns).expect("the columns are of one length")
        })
    });
    let mut setup = Setup::default();
    setup.options.fallback = false;
    let session = setup.session(&source.streaming()?)?;

    let start = Instant::now();
    let plan = session.sql("SELECT * FROM lineitem ORDER BY key").await?.create_physical_plan().await?;
    let mut stream = execute_stream(Arc::clone(&plan), session.task_ctx())?;
    let (mut seen, mut wrong) = (0usize, 0);
    while let Some(batch) = stream.try_next().await? {
        let keys = batch.column(0).as_primitive::<UInt32Type>().values();
        let pairs = keys.iter().zip(batch.column(1).as_primitive::<UInt8Type>().values()).zip(seen..);
        let is_wrong = |((&key, &payload), row): ((_, _), usize)| {
            key != row.saturating_sub(1) as u32 || payload != payload_of(key)
        };
        wrong += pairs.map(|pair| usize::from(is_wrong(pair))).sum::<usize>();
        seen += batch.num_rows();
    }
    let gpu_rows = plan.metrics().and_then(|metrics| metrics.sum_by_name("gpu_rows")).map(|rows| rows.as_usize());
    let ms = start.elapsed().as_secs_f64() * 1e3;
    if (seen, wrong, gpu_rows) == (ROWS, 0, Some(ROWS)) { Ok(ms) } else { Err("the result is wrong".into()) }
}
