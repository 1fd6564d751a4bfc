//! What the stages of an aggregate compute, in the terms of the table layer.

use datafusion::physical_plan::aggregates::AggregateExec;

use crate::exec::source::TableRequest;
use crate::exec::stock::StockNodes;
use crate::table::aggregate::AggregateProgram;

/// The source loads the table of the `request`, and the `program` makes the stock nodes' output of it.
#[derive(Clone)]
pub struct AggregatePlan {
    pub stock: StockNodes,
    pub request: TableRequest,
    pub program: AggregateProgram,
    /// Whether rows cross between partitions. If not, each partition is computed by itself.
    pub mixes_partitions: bool,
    /// Whether the groups come in the stock nodes' order, if those have one.
    pub keeps_order: bool,
    /// Whether the rows of each group stand together in the input, because it is the node that works `in_parts`.
    pub has_sorted_input: bool,
    /// For an input that is too large for one pass: a sort that can spill, and another of our nodes above it.
    pub in_parts: Option<StockNodes>,
}

impl AggregatePlan {
    /// The same plan for the same nodes over another input, which has the same types.
    pub fn over(&self, stock: StockNodes) -> Self {
        Self { request: TableRequest { input: stock.input().schema(), ..self.request.clone() }, stock, ..self.clone() }
    }

    /// From the lowest up.
    pub fn stages(&self) -> impl DoubleEndedIterator<Item = &AggregateExec> {
        self.stock.as_slice().iter().filter_map(|node| node.downcast_ref())
    }

    /// If not, a hash aggregate holds only its groups, or their distinct values.
    pub fn keeps_all_values(&self) -> bool {
        self.program.calls().any(|call| call.function.keeps_all_values() && !call.is_distinct)
    }
}
