//! Dictionary columns as Python's libraries mean them: a fixed list of categories, which may have an order of its own.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::datatypes::Field;
use datafusion::arrow::error::ArrowError;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrow_data::Data;

/// The dictionary that all chunks of a column have. Their codes can then stand for the values.
#[derive(Clone)]
pub struct Categories(ArrayRef);

impl Categories {
    /// `None` for another type, or if the chunks' dictionaries differ.
    pub fn of(data: &Data, column: usize) -> Option<Self> {
        let has_rows = data.rows() > 0;
        let mut chunks =
            data.batches.iter().filter(|batch| batch.num_rows() > 0 || !has_rows).map(|batch| batch.column(column));
        let first = chunks.next()?.as_any_dictionary_opt()?.values();
        let expected = first.to_data();
        let is_same = |chunk: &ArrayRef| {
            let values = chunk.as_any_dictionary().values().to_data();
            values.ptr_eq(&expected) || values == expected
        };
        chunks.all(is_same).then(|| Self(Arc::clone(first)))
    }

    /// `like` is the column's field.
    pub fn attach(&self, codes: &ArrayRef, like: &Field) -> ArrayRef {
        let data =
            codes.to_data().into_builder().data_type(like.data_type().clone()).child_data(vec![self.0.to_data()]);
        // SAFETY: the codes are those of arrays with this dictionary, in another order. Checking would read the dictionary for each batch.
        make_array(unsafe { data.build_unchecked() })
    }
}

/// Null where the value is, also if the null is in the dictionary.
pub fn codes(dictionary: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let keys = dictionary.as_any_dictionary().keys().to_data();
    Ok(make_array(keys.into_builder().nulls(dictionary.logical_nulls()).build()?))
}

/// Whether rows are ordered by the codes of this key, and not by its values.
pub fn is_ordered(data: &Data, column: usize) -> PyResult<bool> {
    let field = data.schema.field(column);
    match field.dict_is_ordered() {
        Some(true) if data.rows() > 0 && Categories::of(data, column).is_none() => Err(PyValueError::new_err(format!(
            "the chunks of the ordered categorical {:?} have different categories, so it has no one order. \
             Give them the same, as PyArrow's unify_dictionaries() does",
            field.name()
        ))),
        is_ordered => Ok(is_ordered == Some(true)),
    }
}
