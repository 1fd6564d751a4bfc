//! `--gpu-info`.

use std::time::Instant;

use cudarc::driver::sys;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::{DeviceChoice, GpuSortOptions, warm_up};

use crate::link::Link;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A prime, so that multiples of a smaller number give each remainder once.
const TEST_ROWS: i64 = 100_003;

const REMEDIES: &str = "\
Queries still run, and sort on the CPU. To sort on a GPU:
- The card must be NVIDIA's, of compute capability 7.5 (T4, RTX 20) or later.
- Install NVIDIA's driver, version 525 or later, until `nvidia-smi` lists the card. No CUDA toolkit is needed.
- In a container, pass the card in, as with `docker run --gpus all`.
- CUDA_VISIBLE_DEVICES must not hide it, and --gpu-device must be among those that it shows.";

/// Returns whether the GPU works.
pub async fn print(session: &SessionContext) -> Result<bool> {
    let config = session.copied_config();
    let device = config.options().extensions.get::<GpuSortOptions>().map(|options| options.device).unwrap_or_default();
    if let Err(error) = warm_up(device) {
        println!("{}\n\n{REMEDIES}", error.message());
        return Ok(false);
    }
    match device {
        DeviceChoice::Auto => describe(0)?,
        DeviceChoice::Ordinal(ordinal) => describe(ordinal)?,
        other => println!("Card:      {other:?}"),
    }
    let outcome = self_test(session).await;
    println!("Self-test: {}", outcome.as_ref().map_or_else(|error| format!("FAILED: {error}"), String::clone));
    Ok(outcome.is_ok())
}

fn describe(ordinal: u16) -> Result<()> {
    let context = cudarc::driver::CudaContext::new(ordinal.into())?;
    let mut version = 0;
    // SAFETY: the driver is loaded, and the call only writes to the local.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    // Only Linux tells the driver's own version without a further library.
    let release = std::fs::read_to_string("/sys/module/nvidia/version").map(|it| format!("{}, ", it.trim()));
    println!("Driver:    {}for CUDA {}.{}", release.unwrap_or_default(), version / 1000, version % 1000 / 10);
    let ((major, minor), (free, total)) = (context.compute_capability()?, context.mem_get_info()?);
    println!("Card:      {} (device {ordinal}, compute capability {major}.{minor})", context.name()?);
    println!("Memory:    {} MiB, of which {} MiB are free", total >> 20, free >> 20);
    let link = Link::measure(&context)?;
    println!("Link:      {:.1} GB/s up, {:.1} GB/s down", link.upload / 1e9, link.download / 1e9);
    Ok(())
}

/// Sorts a permutation by its digits as a string, which must give the numbers in order.
async fn self_test(session: &SessionContext) -> Result<String> {
    for setting in ["min_rows = 0", "fallback = false"] {
        session.sql(&format!("SET gpu_sort.{setting}")).await?;
    }
    let numbers = format!("SELECT value * 7919 % {TEST_ROWS} AS n FROM range({TEST_ROWS})");
    let start = Instant::now();
    let query =
        session.sql(&format!("SELECT n FROM ({numbers}) ORDER BY n / 1000, lpad(CAST(n AS TEXT), 20, '0')")).await?;
    let batches = query.collect().await?;
    let sorted = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
    match sorted.copied().eq(0..TEST_ROWS) {
        true => Ok(format!("passed, {TEST_ROWS} rows sorted on the device in {:.0?}", start.elapsed())),
        false => Err("the rows are out of order".into()),
    }
}
