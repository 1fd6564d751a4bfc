//! Says which of two tied right rows is the later one.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, SortExpr, UNNAMED_TABLE, ident};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::DataFrame;
use futures::{StreamExt, TryStreamExt, stream};

const ROW_NUMBER: &str = "__as_of_row_number";

/// The frame's rows, and the keys of their order. There are none if it has no order.
pub fn with_order_of_ties(frame: DataFrame) -> Result<(LogicalPlan, Vec<SortExpr>)> {
    use LogicalPlan::*;
    let (mut session, plan) = frame.into_parts();
    if let Sort(sort) = &plan {
        let rows = if sort.fetch.is_some() { plan.clone() } else { sort.input.as_ref().clone() };
        return Ok((rows, sort.expr.clone()));
    }
    let keeps_order = |node: &LogicalPlan| {
        matches!(node, TableScan(_) | Values(_) | Projection(_) | Filter(_) | Limit(_) | SubqueryAlias(_) | Sort(_))
    };
    // A stream of this process cannot be sent to a cluster.
    let is_remote = session.config_options().extensions.iter().any(|(prefix, _)| prefix == "ballista");
    if is_remote || plan.exists(|node| Ok(!keeps_order(node)))? {
        return Ok((plan, Vec::new()));
    }

    // More partitions would get the source's batches in any order.
    session.config_mut().options_mut().execution.target_partitions = 1;
    let fields =
        plan.schema().fields().iter().enumerate().map(|(index, it)| it.as_ref().clone().with_name(index.to_string()));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields.chain([Field::new(ROW_NUMBER, DataType::UInt64, false)]))));
    let columns = plan.schema().columns().into_iter().enumerate();
    let columns = columns.map(|(index, column)| ident(index.to_string()).alias_qualified(column.relation, column.name));
    let rows = Numbered { frame: DataFrame::new(session, plan), schema: Arc::clone(&schema) };
    let table = provider_as_source(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?));
    let rows = LogicalPlanBuilder::scan(UNNAMED_TABLE, table, None)?.project(columns.chain([ident(ROW_NUMBER)]))?;
    Ok((rows.build()?, vec![ident(ROW_NUMBER).sort(true, true)]))
}

/// A frame's partitions one after another, with each row's number. The optimizer cannot look into it.
#[derive(Debug)]
struct Numbered {
    frame: DataFrame,
    schema: SchemaRef,
}

impl PartitionStream for Numbered {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let partitions = stream::once(self.frame.clone().execute_stream_partitioned());
        let batches = partitions.map_ok(|partitions| stream::iter(partitions).flatten()).try_flatten();
        let (schema, mut end) = (Arc::clone(&self.schema), 0);
        let numbered = batches.map(move |batch| {
            let (_, mut columns, rows) = batch?.into_parts();
            columns.push(Arc::new(UInt64Array::from_iter_values(end..end + rows as u64)));
            end += rows as u64;
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), numbered))
    }
}
