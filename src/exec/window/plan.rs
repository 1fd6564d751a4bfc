//! What one execution of a chain sends up, brings down, and makes of that.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::filter::batch_filter;

use super::translate::Chain;
use crate::device::Workspace;
use crate::exec::resident::{TableRequest, View};
use crate::exec::stock::StockNodes;
use crate::table::window::WindowProgram;
use crate::table::{Columns, SizeEstimator, TableBuilder, TableError, TableResult, with_placeholders};

pub struct WindowPlan {
    pub chain: Chain,
    pub stock: StockNodes,
    pub program: WindowProgram,
    /// Of the table's columns, those that come down. The others are placeholders.
    pub returned: SchemaRef,
    /// Those that the builder must be able to gather.
    payload: SchemaRef,
    /// Those of the payload that the host gathers.
    on_host: Vec<usize>,
}

impl WindowPlan {
    /// Unless it `keeps_order`, the plan returns rows in the order of the input.
    pub fn new(chain: Chain, stock: StockNodes, keeps_order: bool) -> Self {
        let (columns, schema) = (&chain.columns, chain.columns.schema());
        let program =
            WindowProgram { returns_sorted: keeps_order && !chain.has_sorted_input(), ..chain.program.clone() };
        let used = columns.outputs.iter().chain(&chain.conditions).flat_map(collect_columns);
        let used: BTreeSet<_> = used.map(|column| column.index()).collect();
        let is_taken = |column| columns.taken.iter().any(|taken| taken.0 == column);
        let is_payload = |column| !columns.is_result(column) && (used.contains(&column) || is_taken(column));

        let stays_on_host = |&column: &usize| {
            let is_key = columns.keys.iter().any(|key| key.column == column);
            match program.filters.is_empty() {
                _ if is_taken(column) => columns.taken.contains(&(column, true)),
                // Rows that do not move need not come down.
                true => !program.returns_sorted,
                // The survivors are usually few.
                false => !is_key,
            }
        };
        let has_values = |column: usize| *schema.field(column).data_type() != DataType::Null;
        let on_host = (0..schema.fields().len()).filter(|&column| is_payload(column) && has_values(column));
        Self {
            on_host: on_host.filter(stays_on_host).collect(),
            payload: with_placeholders(&schema, is_payload),
            returned: with_placeholders(&schema, |column| used.contains(&column)),
            chain,
            stock,
            program,
        }
    }

    pub fn size_estimator(&self) -> SizeEstimator {
        let input = self.chain.input.schema();
        let goes_up = |column| !(self.payload.field(column).data_type().is_null() || self.on_host.contains(&column));
        SizeEstimator::new(&with_placeholders(&input, goes_up), &self.chain.columns.keys)
    }

    pub fn table_builder(&self, workspace: Arc<Workspace>) -> TableResult<TableBuilder> {
        let builder = TableBuilder::new(workspace, &self.payload, &self.chain.columns.keys)?;
        Ok(builder.keeping_on_host(self.on_host.iter().copied()))
    }

    /// Columns that are on the device already are gathered there, unless their rows do not move at all.
    pub fn table_request(&self, view: &View) -> TableRequest<'_> {
        let (columns, rows_stay) = (&self.chain.columns, self.program.filters.is_empty() && !view.has_conditions());
        let on_host =
            self.on_host.iter().copied().filter(|&column| rows_stay || columns.taken.contains(&(column, true)));
        TableRequest {
            columns: columns.expressions(),
            payload: &self.payload,
            keys: &columns.keys,
            on_host: on_host.collect(),
        }
    }

    /// Makes the table's columns of an input batch. The stock nodes may never meet the row on which that fails, or
    /// may not need the expression, so they get to decide whether the query fails.
    pub fn to_columns(self: &Arc<Self>) -> impl Fn(&RecordBatch) -> TableResult<Columns> + Send + Sync + 'static {
        let plan = Arc::clone(self);
        move |batch| plan.chain.columns.evaluate(batch).map_err(|error| TableError::LeftToCpu(error.strip_backtrace()))
    }

    /// Turns a batch of the [returned](Self::returned) columns into one of the output.
    pub fn finish(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let batch = self.chain.conditions.iter().try_fold(batch, |batch, condition| batch_filter(&batch, condition))?;
        let columns =
            self.chain.columns.outputs.iter().map(|expr| expr.evaluate(&batch)?.into_array_of_size(batch.num_rows()));
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.stock.top().schema(), columns.collect::<Result<_>>()?, &rows)?)
    }
}
