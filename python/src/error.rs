//! DataFusion's errors as Python's.

use datafusion::common::DataFusionError;
use pyo3::create_exception;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

create_exception!(datafusion_gpu_sort, Error, PyRuntimeError, "A query, a sort or a write has failed.");

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<DataFusionError>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| Error::new_err(error.into().strip_backtrace()))
    }
}
