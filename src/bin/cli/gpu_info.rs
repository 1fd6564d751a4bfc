//! `--gpu-info`.

use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::{DeviceChoice, GpuInfo, GpuSortOptions};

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
    match GpuInfo::of(device) {
        Ok(gpu) => describe(device, gpu)?,
        Err(error) => {
            println!("{}\n\n{REMEDIES}", error.message());
            return Ok(false);
        }
    }
    let outcome = self_test(session).await;
    println!("Self-test: {}", outcome.as_ref().map_or_else(|error| format!("FAILED: {error}"), String::clone));
    Ok(outcome.is_ok())
}

fn describe(device: DeviceChoice, gpu: GpuInfo) -> Result<()> {
    // Only Linux tells the driver's own version without a further library.
    let release = std::fs::read_to_string("/sys/module/nvidia/version").map(|it| format!("{}, ", it.trim()));
    let (major, minor) = gpu.cuda_version;
    println!("Driver:    {}for CUDA {major}.{minor}", release.unwrap_or_default());
    let (major, minor) = gpu.compute_capability;
    println!("Card:      {} (compute capability {major}.{minor})", gpu.name);
    println!("Memory:    {} MiB, of which {} MiB are free", gpu.total_bytes >> 20, gpu.free_bytes >> 20);
    let (up, down) = GpuInfo::measure_link(device)?;
    println!("Link:      {:.1} GB/s up, {:.1} GB/s down", up / 1e9, down / 1e9);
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
