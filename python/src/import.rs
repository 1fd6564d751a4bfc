//! Takes arrays from Arrow's PyCapsule interface, and mends two shapes that the `arrow` crate cannot take.

use std::ffi::CStr;

use datafusion::arrow::array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use datafusion::arrow::array::ffi_stream::FFI_ArrowArrayStream;
use datafusion::arrow::array::{ArrayData, ArrayRef, make_array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::error::ArrowError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::OrRaise;

pub struct Source {
    pub field: Field,
    arrays: Arrays,
}

enum Arrays {
    One(Option<FFI_ArrowArray>),
    Stream(FFI_ArrowArrayStream),
}

impl Source {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if object.hasattr("__arrow_c_array__")? {
            let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
                object.call_method0("__arrow_c_array__")?.extract()?;
            let (schema, array) =
                (schema.pointer_checked(Some(c"arrow_schema"))?, array.pointer_checked(Some(c"arrow_array"))?);
            // SAFETY: capsules of these names hold these structs, and both capsules are alive. The array is moved out of its own.
            let (schema, array) =
                unsafe { (schema.cast::<FFI_ArrowSchema>().as_ref(), FFI_ArrowArray::from_raw(array.cast().as_ptr())) };
            return Ok(Self { field: Field::try_from(schema).or_raise()?, arrays: Arrays::One(Some(array)) });
        }
        let capsule = object.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        // SAFETY: a capsule of this name holds a stream, which is moved out of it.
        let mut stream = unsafe {
            FFI_ArrowArrayStream::from_raw(capsule.pointer_checked(Some(c"arrow_array_stream"))?.cast().as_ptr())
        };
        let mut schema = FFI_ArrowSchema::empty();
        let get_schema = stream.get_schema;
        call(&mut stream, get_schema, &mut schema).or_raise()?;
        Ok(Self { field: Field::try_from(&schema).or_raise()?, arrays: Arrays::Stream(stream) })
    }

    pub fn next(&mut self) -> Result<Option<ArrayRef>, ArrowError> {
        let array = match &mut self.arrays {
            Arrays::One(array) => array.take(),
            Arrays::Stream(stream) => {
                let mut array = FFI_ArrowArray::empty();
                call(stream, stream.get_next, &mut array)?;
                Some(array).filter(|array| !array.is_released())
            }
        };
        let Some(mut array) = array else { return Ok(None) };
        drop_buffers_of_nulls(&mut array, self.field.data_type());
        // SAFETY: the producer has promised an array of this type.
        let data = unsafe { from_ffi_and_data_type(array, self.field.data_type().clone()) }?;
        Ok(Some(make_array(rows_of(&data, 0, data.len()))))
    }
}

type Callback<Out> = Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut Out) -> i32>;

fn call<Out>(stream: &mut FFI_ArrowArrayStream, callback: Callback<Out>, out: &mut Out) -> Result<(), ArrowError> {
    let (Some(callback), Some(last_error), Some(_)) = (callback, stream.get_last_error, stream.release) else {
        return Err(ArrowError::CDataInterface("the stream has been read already".into()));
    };
    // SAFETY: the stream is not released, so its callbacks are valid. The message lives until the next call.
    let message = unsafe {
        if callback(stream, out) == 0 {
            return Ok(());
        }
        last_error(stream).as_ref().map(|first| CStr::from_ptr(first).to_string_lossy().into_owned())
    };
    Err(ArrowError::CDataInterface(message.unwrap_or("the stream has failed".into())))
}

/// Polars gives an array of type Null one buffer, where the format has none.
fn drop_buffers_of_nulls(array: &mut FFI_ArrowArray, data_type: &DataType) {
    let children = match data_type {
        DataType::Null => return array.n_buffers = 0,
        DataType::Struct(fields) => &fields[..],
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            std::slice::from_ref(item)
        }
        _ => return,
    };
    for (index, child) in children.iter().enumerate().take(array.num_children()) {
        // SAFETY: the array has so many children, and whoever owns it owns them.
        drop_buffers_of_nulls(unsafe { &mut **array.children.add(index) }, child.data_type());
    }
}

/// Some rows, with the offset of each struct moved into its children. `arrow` would apply that of a nested one twice.
fn rows_of(data: &ArrayData, first: usize, rows: usize) -> ArrayData {
    let values_in_a_row = match data.data_type() {
        DataType::Struct(_) => Some(1),
        DataType::FixedSizeList(_, size) => Some(*size as usize),
        _ => None,
    };
    let start = data.offset() + first;
    let children = data.child_data().iter().map(|child| match values_in_a_row {
        Some(values) => rows_of(child, start * values, rows * values),
        None => rows_of(child, 0, child.len()),
    });
    let nulls = data.nulls().map(|nulls| if rows == data.len() { nulls.clone() } else { nulls.slice(first, rows) });
    let offset = if values_in_a_row.is_some() { 0 } else { start };
    let builder = data.clone().into_builder().len(rows).offset(offset).nulls(nulls).child_data(children.collect());
    // SAFETY: these are rows of a valid array, with the same values at the same places of the same buffers.
    unsafe { builder.build_unchecked() }
}
