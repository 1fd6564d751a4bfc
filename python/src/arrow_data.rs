//! Tables and arrays on their way in and out, through Arrow's PyCapsule interface. Nothing is copied.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::ffi::{ArrayIterator, to_schema_pycapsule, to_stream_pycapsule};

use crate::error::OrRaise;
use crate::import::Source;
use crate::placement::Placement;

/// A slow stream is read for so long between two looks for Ctrl-C.
const READING_TIME: Duration = Duration::from_millis(50);

/// A table, or an array as a table of one column.
#[pyclass(frozen, module = "datafusion_gpu_sort._native")]
#[derive(Clone)]
pub struct Data {
    pub schema: SchemaRef,
    pub batches: Arc<[RecordBatch]>,
    #[pyo3(get)]
    pub is_array: bool,
    pub placement: Placement,
}

impl Data {
    pub fn table(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, batches: batches.into(), is_array: false, placement: Placement::default() }
    }

    fn field(&self) -> FieldRef {
        if self.is_array { Arc::clone(&self.schema.fields()[0]) } else { struct_field(&self.schema) }
    }
}

/// The interface has a table as a struct, with the schema's metadata.
pub fn struct_field(schema: &Schema) -> FieldRef {
    Arc::new(Field::new("", DataType::Struct(schema.fields().clone()), false).with_metadata(schema.metadata().clone()))
}

pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )
}

#[pymethods]
impl Data {
    /// Reads all of `source`. The interface does not tell a table from an array of structs, so `is_array` does.
    #[new]
    fn new(py: Python<'_>, source: &Bound<'_, PyAny>, is_array: bool) -> PyResult<Self> {
        let (mut reader, mut arrays, mut has_ended) = (Source::of(source)?, Vec::new(), false);
        while !has_ended {
            let start = Instant::now();
            let read = || {
                while !has_ended && start.elapsed() < READING_TIME {
                    reader.next()?.map_or_else(|| has_ended = true, |array| arrays.push(array));
                }
                Ok::<_, ArrowError>(())
            };
            py.detach(read).or_raise()?;
            py.check_signals()?;
        }

        // A table has no null rows, so a struct that has some is an array.
        let field = reader.field;
        let (schema, is_array) = match field.data_type() {
            DataType::Struct(fields) if !is_array && arrays.iter().all(|array| array.null_count() == 0) => {
                (Schema::new_with_metadata(fields.clone(), field.metadata().clone()), false)
            }
            _ => (Schema::new(vec![field]), true),
        };
        let schema = Arc::new(schema);
        let columns =
            |array: &ArrayRef| if is_array { vec![Arc::clone(array)] } else { array.as_struct().columns().to_vec() };
        let batches =
            arrays.iter().map(|array| batch_of(&schema, columns(array), array.len())).collect::<Result<_, _>>();
        Ok(Self { is_array, ..Self::table(Arc::clone(&schema), batches.or_raise()?) })
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    #[getter]
    fn gpu_rows(&self) -> usize {
        self.placement.gpu_rows
    }

    #[getter]
    fn ran_on(&self) -> String {
        self.placement.in_words()
    }

    /// That of the schema, under `key`.
    fn metadata(&self, key: &str) -> Option<&String> {
        self.schema.metadata().get(key)
    }

    /// Some columns, as a table or an array, without the schema's metadata under `dropped_key`.
    fn select(&self, columns: Vec<usize>, is_array: bool, dropped_key: &str) -> PyResult<Self> {
        let mut schema = self.schema.project(&columns).or_raise()?;
        schema.metadata.remove(dropped_key);
        let schema = Arc::new(schema);
        let batches = self
            .batches
            .iter()
            .map(|batch| batch_of(&schema, batch.project(&columns)?.columns().to_vec(), batch.num_rows()));
        let batches = batches.collect::<Result<_, _>>().or_raise()?;
        Ok(Self { schema, batches, is_array, placement: self.placement.clone() })
    }

    /// An empty batch stays, since it carries the categories.
    fn slice(&self, mut start: usize, mut rows: usize) -> Self {
        let slices = self.batches.iter().map(|batch| {
            let skipped = start.min(batch.num_rows());
            let taken = rows.min(batch.num_rows() - skipped);
            (start, rows) = (start - skipped, rows - taken);
            batch.slice(skipped, taken)
        });
        let kept = slices.enumerate().filter(|(index, batch)| *index == 0 || batch.num_rows() > 0);
        Self { batches: kept.map(|(_, batch)| batch).collect(), ..self.clone() }
    }

    /// The name and the type of each.
    fn columns(&self) -> Vec<(String, String)> {
        self.schema.fields().iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect()
    }

    /// The values of one row as text, with `None` for a null.
    fn row_text(&self, mut row: usize) -> PyResult<Vec<Option<String>>> {
        for batch in self.batches.iter() {
            if row < batch.num_rows() {
                let text = |column: &ArrayRef| {
                    let value = column.slice(row, 1);
                    let text =
                        ArrayFormatter::try_new(&value, &FormatOptions::new().with_null("null"))?.value(0).to_string();
                    Ok::<_, ArrowError>((value.logical_null_count() == 0).then_some(text))
                };
                return batch.columns().iter().map(text).collect::<Result<_, _>>().or_raise();
            }
            row -= batch.num_rows();
        }
        Ok(Vec::new())
    }

    fn export_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(to_schema_pycapsule(py, self.field().as_ref())?)
    }

    fn export_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let (batches, is_array) = (Arc::clone(&self.batches), self.is_array);
        let arrays = (0..batches.len()).map(move |index| match is_array {
            true => Ok(Arc::clone(batches[index].column(0))),
            false => Ok(Arc::new(StructArray::from(batches[index].clone())) as ArrayRef),
        });
        Ok(to_stream_pycapsule(py, Box::new(ArrayIterator::new(arrays, self.field())), None)?)
    }
}
