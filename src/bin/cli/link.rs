//! The speed of the PCIe link, measured apart from the sort. The benchmark uses it too.

use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{CudaContext, DriverError};

const COPY_BYTES: usize = 256 << 20;
const COPIES: usize = 10;

/// Rates of copies from and to pinned memory, in bytes a second.
pub struct Link {
    pub upload: f64,
    pub download: f64,
}

impl Link {
    pub fn measure(context: &Arc<CudaContext>) -> Result<Self, DriverError> {
        let stream = context.default_stream();
        // SAFETY: every byte is a valid `u8`. No flags: the default would be write-combined memory.
        let mut host = unsafe { context.alloc_pinned_with_flags::<u8>(COPY_BYTES, 0) }?;
        let mut device = stream.alloc_zeros::<u8>(COPY_BYTES)?;

        let best_rate = |copy: &mut dyn FnMut() -> Result<(), DriverError>| {
            (0..COPIES).try_fold(0.0, |best: f64, _| {
                let start = Instant::now();
                copy()?;
                stream.synchronize()?;
                Ok::<_, DriverError>(best.max(COPY_BYTES as f64 / start.elapsed().as_secs_f64()))
            })
        };
        let download = best_rate(&mut || stream.memcpy_dtoh(&device, &mut host))?;
        let upload = best_rate(&mut || stream.memcpy_htod(&host, &mut device))?;
        Ok(Self { upload, download })
    }
}
