//! `gpu_info`.

use cudarc::driver::{CudaContext, DriverError};
use datafusion::common::config::ExtensionOptions;
use datafusion_gpu_sort::{DeviceChoice, GpuSortOptions, warm_up};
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
    py.detach(|| {
        warm_up(options.device).map_err(|error| Error::new_err(error.message().into_owned()))?;
        let card = match options.device {
            DeviceChoice::Auto => describe(0),
            DeviceChoice::Ordinal(ordinal) => describe(ordinal),
            other => Ok((format!("{other:?}"), (0, 0), 0, 0)),
        };
        card.map_err(|error| Error::new_err(error.to_string()))
    })
}

fn describe(ordinal: u16) -> Result<Card, DriverError> {
    let context = CudaContext::new(ordinal.into())?;
    let (free, total) = context.mem_get_info()?;
    Ok((context.name()?, context.compute_capability()?, total, free))
}
