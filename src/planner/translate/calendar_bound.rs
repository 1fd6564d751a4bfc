//! The bound of each row's frame, where that takes the calendar. The host computes it on the way up.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use crate::corrections::{KeyOffset, ticks_of};
use crate::exec::Expr;

#[derive(Debug)]
pub struct CalendarBound {
    /// A date or a timestamp.
    pub key: Expr,
    pub offset: KeyOffset,
    pub is_lower: bool,
}

impl PhysicalExpr for CalendarBound {
    /// The integer that the key is stored as.
    fn data_type(&self, input: &Schema) -> Result<DataType> {
        Ok(if self.key.data_type(input)? == DataType::Date32 { DataType::Int32 } else { DataType::Int64 })
    }

    fn nullable(&self, _input: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let keys = self.key.evaluate(batch)?.into_array(batch.num_rows())?;
        let data_type = self.data_type(batch.schema_ref())?;
        let highest: i128 = if data_type == DataType::Int32 { i32::MAX.into() } else { i64::MAX.into() };
        let ticks = ticks_of(&keys);
        let bounds = (0..keys.len()).map(|row| {
            let bound = if keys.is_valid(row) { self.offset.add_to(ticks(row)) } else { 0 };
            let stored = bound.clamp(-highest - 1, highest);
            // The type's own end can stand for a bound only if both let every key pass.
            if stored != bound && (bound < stored) != self.is_lower {
                return exec_err!("a frame lies wholly beyond the type of its key");
            }
            Ok(stored as i64)
        });
        let bounds = Int64Array::from(bounds.collect::<Result<Vec<_>>>()?);
        Ok(ColumnarValue::Array(cast(&bounds, &data_type)?))
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.key]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self { key: Arc::clone(&children[0]), ..*self }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for CalendarBound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the RANGE bound of {}", self.key)
    }
}

impl PartialEq for CalendarBound {
    fn eq(&self, other: &Self) -> bool {
        *self.key == *other.key && self.offset == other.offset
    }
}

impl Eq for CalendarBound {}

impl Hash for CalendarBound {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}
