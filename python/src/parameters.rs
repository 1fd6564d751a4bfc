//! The values of `$1` and `$name`.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ParamValues, Result, ScalarValue, plan_err};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// The Python layer spells each value out. A position is a name too.
#[derive(FromPyObject)]
pub enum Parameter {
    Bytes(Py<PyBytes>),
    /// An Arrow type, and the text of a value.
    Typed(String, Option<String>),
    List(Vec<Parameter>),
}

impl Parameter {
    pub fn value(&self, py: Python<'_>) -> Result<ScalarValue> {
        match self {
            Self::Bytes(bytes) => Ok(ScalarValue::Binary(Some(bytes.as_bytes(py).to_vec()))),
            Self::Typed(_, None) => Ok(ScalarValue::Null),
            Self::Typed(data_type, Some(text)) => ScalarValue::try_from_string(text.clone(), &data_type.parse()?),
            Self::List(items) => {
                let items = items.iter().map(|item| item.value(py)).collect::<Result<Vec<_>>>()?;
                let item_type =
                    items.iter().map(ScalarValue::data_type).find(|it| !it.is_null()).unwrap_or(DataType::Null);
                let typed = items.into_iter().map(|item| match item.data_type() {
                    DataType::Null => ScalarValue::try_new_null(&item_type),
                    same if same == item_type => Ok(item),
                    other => plan_err!("a list among the parameters has both {item_type} and {other}"),
                });
                Ok(ScalarValue::List(ScalarValue::new_list_nullable(&typed.collect::<Result<Vec<_>>>()?, &item_type)))
            }
        }
    }
}

pub fn values_of(py: Python<'_>, parameters: HashMap<String, Parameter>) -> Result<Option<ParamValues>> {
    let values = parameters.into_iter().map(|(name, parameter)| Ok((name, parameter.value(py)?)));
    let values = values.collect::<Result<HashMap<_, _>>>()?;
    Ok((!values.is_empty()).then(|| values.into()))
}
