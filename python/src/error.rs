//! DataFusion's errors as Python's.

use std::io::ErrorKind;

use datafusion::common::DataFusionError;
use pyo3::create_exception;
use pyo3::exceptions::{PyFileExistsError, PyFileNotFoundError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

create_exception!(datafusion_gpu_sort, Error, PyRuntimeError, "A query, a sort or a write has failed.");

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<DataFusionError>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let error = error.into();
            match error.find_root() {
                DataFusionError::IoError(cause) => match cause.kind() {
                    ErrorKind::NotFound => PyFileNotFoundError::new_err(cause.to_string()),
                    ErrorKind::AlreadyExists => PyFileExistsError::new_err(cause.to_string()),
                    ErrorKind::InvalidInput => PyValueError::new_err(cause.to_string()),
                    _ => Error::new_err(error.strip_backtrace()),
                },
                _ => Error::new_err(error.strip_backtrace()),
            }
        })
    }
}
