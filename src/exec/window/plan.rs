//! What a chain of stock nodes computes, in the terms of the table layer.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};

use crate::exec::source::{TableRequest, View};
use crate::exec::stock::StockNodes;
use crate::table::window::WindowProgram;

/// 1. The source loads the table of the `request`.
/// 2. The `program` sorts it, adds a column for each function, and drops rows by their ranks.
/// 3. The `returned` columns come down, and the host evaluates the `view` over them.
#[derive(Clone)]
pub struct WindowPlan {
    pub stock: StockNodes,
    pub request: TableRequest,
    pub program: WindowProgram,
    /// The table's columns, with a placeholder for each one that the view does not read.
    pub returned: SchemaRef,
    pub view: View,
    /// A filter's limit on the rows of each output partition.
    pub fetch: Option<usize>,
    /// Whether rows cross between partitions. If not, each partition is computed by itself.
    pub mixes_partitions: bool,
    /// Whether the rows come in the stock nodes' order. If not, they come in any.
    pub keeps_order: bool,
    /// Whether it is one window, whose input is in order already.
    pub has_sorted_input: bool,
    /// For an input that is too large for one pass: the stock nodes, with ours in place of each sort and each window.
    /// Those sorts can spill, and those windows take their sorted input in parts.
    pub in_parts: Option<StockNodes>,
}

impl WindowPlan {
    /// The same plan for the same nodes over another input. That has the same types, but may have nulls in more columns.
    pub fn over(&self, stock: StockNodes) -> Self {
        let input = stock.input().schema();
        let fields =
            self.returned.fields().iter().enumerate().map(|(column, field)| match input.fields().get(column) {
                Some(new) if !field.data_type().is_null() => Arc::clone(new),
                _ => Arc::clone(field),
            });
        let returned = Arc::new(Schema::new(fields.collect::<Fields>()));
        Self { stock, returned, request: TableRequest { input, ..self.request.clone() }, ..self.clone() }
    }
}
