//! `gpu_info`.

use datafusion::common::config::ExtensionOptions;
use datafusion_gpu_sort::{GpuInfo, GpuSortOptions};
use pyo3::prelude::*;

use crate::error::{Error, OrRaise};
use crate::process::owns_the_plugin;

/// A card's name, compute capability, and its total and free bytes.
type Card = (String, (i32, i32), usize, usize);

/// Starts the GPU that `device` names. If it cannot be used, the error says why.
#[pyfunction]
pub fn gpu_info(py: Python<'_>, device: &str) -> PyResult<Card> {
    if !owns_the_plugin() {
        return Err(Error::new_err("this process is a fork of one that had used the package, so it sorts on the CPU"));
    }
    let mut options = GpuSortOptions::default();
    options.set("device", device).or_raise()?;
    let gpu =
        py.detach(|| GpuInfo::of(options.device)).map_err(|error| Error::new_err(error.message().into_owned()))?;
    Ok((gpu.name, gpu.compute_capability, gpu.total_bytes, gpu.free_bytes))
}
