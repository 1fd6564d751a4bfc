//! The table that an operator wants from its source.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;

use super::view::{Expr, View};
use crate::device::Workspace;
use crate::table::{Columns, SizeEstimator, SortKey, TableBuilder, TableError, TableResult, with_placeholders};

/// The table has the input's columns under their own indices, and then the `added` ones.
#[derive(Clone)]
pub struct TableRequest {
    pub input: SchemaRef,
    /// Expressions over the input. `None` stands for a column that the operator fills on the device.
    pub added: Vec<Option<Expr>>,
    /// The table's columns, with a placeholder for each one that is never gathered. It may leave out added ones at the end.
    pub payload: SchemaRef,
    pub keys: Vec<SortKey>,
    /// Columns of the payload that the operator can only handle on the host.
    pub must_stay_on_host: Vec<usize>,
    /// Columns of the payload that are not worth an upload, because their rows do not move or few of them are returned.
    pub may_stay_on_host: Vec<usize>,
    /// Whether the operator drops rows.
    pub filters_rows: bool,
    /// Whether the operator only moves the payload, and never reads it.
    pub only_reorders: bool,
    pub limit: Option<Limit>,
}

/// The operator returns only its first rows in some order, so a source may drop rows that cannot be among them.
#[derive(Clone)]
pub struct Limit {
    pub rows: usize,
    pub first_key: PhysicalSortExpr,
    /// The filter that stock's TopK would have kept up to date, if scans may prune by it.
    pub scan_filter: Option<Expr>,
}

impl TableRequest {
    /// For a table of `payload` that can be ordered by `keys`, which are over `input`.
    pub fn sortable_by(input: SchemaRef, payload: SchemaRef, keys: &[PhysicalSortExpr]) -> Result<Self> {
        let mut added = Vec::new();
        let mut sort_keys = Vec::new();
        for key in keys {
            let column = match key.expr.downcast_ref::<Column>() {
                Some(column) => column.index(),
                None => {
                    added.push(Some(Arc::clone(&key.expr)));
                    input.fields().len() + added.len() - 1
                }
            };
            sort_keys.push(SortKey::new(column, key.expr.data_type(&input)?, key.options));
        }
        Ok(Self {
            input,
            added,
            payload,
            keys: sort_keys,
            must_stay_on_host: Vec::new(),
            may_stay_on_host: Vec::new(),
            filters_rows: false,
            only_reorders: false,
            limit: None,
        })
    }

    /// Every column of the table, if all added ones are keys.
    pub fn table_schema(&self) -> SchemaRef {
        let own = self.input.fields();
        let added = self.keys.iter().filter(|key| key.column >= own.len());
        let added = added.map(|key| Arc::new(Field::new(format!("key {}", key.column), key.data_type.clone(), true)));
        Arc::new(Schema::new(own.iter().cloned().chain(added).collect::<Vec<_>>()))
    }

    pub fn limit_rows(&self) -> Option<usize> {
        self.limit.as_ref().map(|limit| limit.rows)
    }

    pub fn is_payload(&self, column: usize) -> bool {
        self.payload.fields().get(column).is_some_and(|field| !field.data_type().is_null())
    }

    pub fn keys_on(&self, column: usize) -> impl Iterator<Item = &SortKey> {
        self.keys.iter().filter(move |key| key.column == column)
    }

    /// By column, what it is in terms of the source behind `view`. `None` for a column that the source need not supply.
    pub(super) fn columns_behind(&self, view: &View) -> TableResult<Vec<Option<Expr>>> {
        let own = View::of_all(&self.input).outputs.into_iter().map(Some);
        let columns = own.chain(self.added.iter().cloned()).enumerate().map(|(column, expr)| {
            let is_needed = self.is_payload(column) || self.keys_on(column).next().is_some();
            let resolved = expr.filter(|_| is_needed).map(|expr| view.resolve(&expr));
            resolved.transpose().map_err(|refusal| TableError::LeftToCpu(refusal.0))
        });
        columns.collect()
    }

    /// The columns that stay on the host if they start there.
    fn on_host(&self) -> impl Iterator<Item = usize> {
        self.must_stay_on_host.iter().chain(&self.may_stay_on_host).copied()
    }

    /// Measures batches of the input, as if they were uploaded.
    pub fn size_estimator(&self) -> SizeEstimator {
        let goes_up = |column| self.is_payload(column) && self.on_host().all(|on_host| on_host != column);
        SizeEstimator::new(&with_placeholders(&self.input, goes_up), &self.keys)
    }

    /// For a table that is uploaded from what [`Self::evaluate`] returns.
    pub fn table_builder(&self, workspace: Arc<Workspace>) -> TableResult<TableBuilder> {
        Ok(TableBuilder::new(workspace, &self.payload, &self.keys)?.keeping_on_host(self.on_host()))
    }

    /// The table's columns for one batch of the input.
    ///
    /// The stock nodes may never meet the row on which an expression fails. So they get to decide whether the query does.
    pub fn evaluate(&self, batch: &RecordBatch) -> TableResult<Columns> {
        let added = self.added.iter().map(|expr| match expr {
            Some(expr) => expr.evaluate(batch)?.into_array_of_size(batch.num_rows()),
            None => Ok(Arc::new(NullArray::new(batch.num_rows())) as ArrayRef),
        });
        let columns: Result<Columns> = batch.columns().iter().cloned().map(Ok).chain(added).collect();
        columns.map_err(|error| TableError::LeftToCpu(error.strip_backtrace()))
    }
}
