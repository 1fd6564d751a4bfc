//! Sort keys as columns: the input's own, or expressions that are evaluated and put after them.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;

use super::stock::StockSort;
use crate::table::{Columns, SortKey};

pub struct SortKeys {
    pub input_schema: SchemaRef,
    pub columns: Vec<SortKey>,
    computed: Vec<Arc<dyn PhysicalExpr>>,
}

impl SortKeys {
    pub fn of(stock: &StockSort) -> Result<Self> {
        let (input_schema, mut computed) = (stock.input().schema(), Vec::new());
        let columns = stock.keys().iter().map(|key| {
            let column = key.expr.downcast_ref::<Column>().map_or_else(
                || {
                    computed.push(Arc::clone(&key.expr));
                    input_schema.fields().len() + computed.len() - 1
                },
                Column::index,
            );
            Ok(SortKey::new(column, key.expr.data_type(&input_schema)?, key.options))
        });
        Ok(Self { columns: columns.collect::<Result<_>>()?, input_schema, computed })
    }

    pub fn any_computed(&self) -> bool {
        !self.computed.is_empty()
    }

    /// Each column of what [`Self::append_to`] returns, as an expression over the input.
    pub fn expressions(&self) -> impl Iterator<Item = Arc<dyn PhysicalExpr>> {
        let own = self.input_schema.fields().iter().enumerate();
        own.map(|(index, field)| Arc::new(Column::new(field.name(), index)) as _).chain(self.computed.iter().cloned())
    }

    pub fn append_to(&self, batch: &RecordBatch) -> Result<Columns> {
        let keys = self.computed.iter().map(|key| key.evaluate(batch)?.into_array_of_size(batch.num_rows()));
        batch.columns().iter().cloned().map(Ok).chain(keys).collect()
    }

    pub fn remove_from(&self, extended: &RecordBatch) -> Result<RecordBatch> {
        let columns = extended.columns()[..self.input_schema.fields().len()].to_vec();
        let rows = RecordBatchOptions::new().with_row_count(Some(extended.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.input_schema), columns, &rows)?)
    }

    /// The schema of what [`Self::append_to`] returns.
    pub fn extended_schema(&self) -> SchemaRef {
        let own = self.input_schema.fields();
        let computed = self.columns.iter().filter(|key| key.column >= own.len());
        let computed =
            computed.map(|key| Arc::new(Field::new(format!("key {}", key.column), key.data_type.clone(), true)));
        Arc::new(Schema::new(own.iter().cloned().chain(computed).collect::<Vec<_>>()))
    }
}
