//! Stock's `IGNORE NULLS` looks only at an array's own nulls, and misses those among the values of an encoded one.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, not_impl_err};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{case, is_not_null};

/// `argument`, in a form that shows all its nulls.
pub fn with_visible_nulls(argument: Arc<dyn PhysicalExpr>, input: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
    match argument.data_type(input)? {
        DataType::Dictionary(..) => case(None, vec![(is_not_null(Arc::clone(&argument))?, argument)], None),
        DataType::RunEndEncoded(_, values) => {
            not_impl_err!(
                "IGNORE NULLS over run-end encoded values on the CPU. Cast {argument} to {}",
                values.data_type()
            )
        }
        _ => Ok(argument),
    }
}
