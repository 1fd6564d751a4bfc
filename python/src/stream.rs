//! A result that is computed as it is read.

use std::iter;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StructArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::ffi::{ArrayIterator, to_stream_pycapsule};

use crate::arrow_data::{Data, struct_field};
use crate::error::Error;
use crate::process::NotInherited;
use crate::waiting::{Watch, wait};

#[pyclass(frozen, module = "datafusion_gpu_sort._native")]
pub struct Stream {
    schema: SchemaRef,
    state: NotInherited<(Mutex<State>, Watch)>,
}

enum State {
    Ready(SendableRecordBatchStream),
    /// A thread waits for a batch. If that fails, the rest is lost, and must not look like the end.
    Taken,
    Ended,
}

impl Stream {
    pub fn new(batches: SendableRecordBatchStream, watch: Watch) -> Self {
        Self { schema: batches.schema(), state: NotInherited::new((Mutex::new(State::Ready(batches)), watch)) }
    }

    fn next_batch(&self, py: Python<'_>, shows_progress: bool) -> PyResult<Option<RecordBatch>> {
        let (state, watch) = self.state.get("stream")?;
        let before = std::mem::replace(&mut *state.lock(), State::Taken);
        let (next, rest) = match before {
            State::Ready(mut batches) => {
                wait(py, Some(watch), shows_progress, async { Ok((batches.try_next().await?, State::Ready(batches))) })?
            }
            State::Taken => {
                return Err(Error::new_err("the stream has failed or was closed, or another thread is reading it"));
            }
            State::Ended => (None, State::Ended),
        };
        *state.lock() = if next.is_some() { rest } else { State::Ended };
        Ok(next)
    }
}

#[pymethods]
impl Stream {
    fn next(&self, py: Python<'_>, shows_progress: bool) -> PyResult<Option<Data>> {
        let batch = self.next_batch(py, shows_progress)?;
        let placement = self.state.get("stream")?.1.placement();
        Ok(batch.map(|batch| Data { placement, ..Data::table(Arc::clone(&self.schema), vec![batch]) }))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let closed = std::mem::replace(&mut *self.state.get("stream")?.0.lock(), State::Taken);
        py.detach(|| drop(closed));
        Ok(())
    }

    fn export_stream<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, PyCapsule>> {
        let py = this.py();
        let field = struct_field(&this.get().schema);
        let this = this.unbind();
        let arrays = iter::from_fn(move || {
            // The consumer calls from any thread, with or without the GIL. Its message must have no zero byte.
            let next = Python::attach(|py| {
                this.get().next_batch(py, false).map_err(|error| error.to_string().replace('\0', ""))
            });
            let next = next.map_err(|message| ArrowError::ExternalError(message.into())).transpose()?;
            Some(next.map(|batch| Arc::new(StructArray::from(batch)) as ArrayRef))
        });
        Ok(to_stream_pycapsule(py, Box::new(ArrayIterator::new(arrays, field)), None)?)
    }
}
