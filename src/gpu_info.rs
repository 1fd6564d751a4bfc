//! Starts a GPU ahead of the first query, and describes it.

use std::time::Instant;

use datafusion::common::{DataFusionError, Result};

use crate::device::{DeviceChoice, DeviceError, DeviceResult, GpuInfo, MemoryLimits, Stream, Workspace, fleet};

/// The link is timed by the fastest of this many copies each way...
const COPIES: usize = 10;
/// ...each of this size.
const COPY_BYTES: usize = 256 << 20;

/// Opens the device now, so that no query pays for it, and medium sorts use it from the first on.
///
/// It blocks for some tenths of a second the first time, and returns at once after that.
///
/// ```
/// use datafusion_gpu_sort::{DeviceChoice, warm_up};
///
/// if let Err(reason) = warm_up(DeviceChoice::Auto) {
///     eprintln!("sorts run on the CPU: {reason}");
/// }
/// ```
///
/// # Errors
/// Says why there is no usable GPU. Queries still run, on the CPU.
pub fn warm_up(device: DeviceChoice) -> Result<()> {
    fleet::open(device).map(drop).map_err(for_user)
}

impl GpuInfo {
    /// Opens the device as [`warm_up`] does, and describes it.
    ///
    /// ```
    /// use datafusion_gpu_sort::{DeviceChoice, GpuInfo};
    ///
    /// match GpuInfo::of(DeviceChoice::Auto) {
    ///     Ok(gpu) => println!("{} has {} bytes free", gpu.name, gpu.free_bytes),
    ///     Err(reason) => println!("sorts run on the CPU: {reason}"),
    /// }
    /// ```
    ///
    /// # Errors
    /// Says why there is no usable GPU.
    pub fn of(device: DeviceChoice) -> Result<Self> {
        fleet::open(device).and_then(|gpu| gpu.describe()).map_err(for_user)
    }

    /// Times copies between pinned memory and the device. Returns the bytes a second on the way up, and on the way down.
    ///
    /// ```no_run
    /// use datafusion_gpu_sort::{DeviceChoice, GpuInfo};
    ///
    /// let (up, down) = GpuInfo::measure_link(DeviceChoice::Auto)?;
    /// println!("{:.1} GB/s up, {:.1} GB/s down", up / 1e9, down / 1e9);
    /// # Ok::<(), datafusion::error::DataFusionError>(())
    /// ```
    ///
    /// # Errors
    /// If there is no usable GPU, or it has no room for 256 MiB.
    pub fn measure_link(device: DeviceChoice) -> Result<(f64, f64)> {
        time_copies(device).map_err(for_user)
    }
}

fn time_copies(device: DeviceChoice) -> DeviceResult<(f64, f64)> {
    let workspace = Workspace::brief(&fleet::open_client(device, MemoryLimits::default())?);
    let mut on_host = workspace.allocate_host(COPY_BYTES)?;
    let stream = Stream::new(&workspace)?;
    let on_device = stream.filled::<u8>(COPY_BYTES, 0)?;
    let best_rate = |copy: &mut dyn FnMut() -> DeviceResult<()>| {
        (0..COPIES).try_fold(0.0, |best: f64, _| {
            let start = Instant::now();
            copy().map(|()| best.max(COPY_BYTES as f64 / start.elapsed().as_secs_f64()))
        })
    };
    let down = best_rate(&mut || stream.download(on_device.ptr(), &mut on_host))?;
    Ok((best_rate(&mut || stream.upload(&on_host, on_device.ptr()))?, down))
}

fn for_user(error: DeviceError) -> DataFusionError {
    DataFusionError::Execution(error.to_string())
}
