//! The analyzer rule that spares the planner its walks over a large `MemTable`.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Constraints, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan, TableType};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_plan::ExecutionPlan;

use crate::exec::{Snapshot, SnapshotSource, read_partitions};
use crate::options::GpuSortOptions;

/// With fewer batches, the walks take under a millisecond.
const MIN_BATCHES: usize = 512;

/// Has a large `MemTable` under one of our operators scanned through a [`Snapshot`]. The rows and statistics are the same.
#[derive(Debug)]
pub struct SnapshotLargeTables;

impl AnalyzerRule for SnapshotLargeTables {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !GpuSortOptions::of(config).enabled {
            return Ok(plan);
        }
        // The walk meets a sort before its scan, with no other node's children in between.
        let mut is_sorted = false;
        let rewritten = plan.transform_down(|node| {
            use LogicalPlan::{Aggregate, Filter, Projection, Sort, SubqueryAlias, Window};
            let was_sorted = is_sorted;
            is_sorted = match node {
                Sort(_) | Window(_) | LogicalPlan::Distinct(Distinct::On(_)) => true,
                Aggregate(ref aggregate) => aggregate.aggr_expr.iter().any(is_ordered),
                Projection(_) | Filter(_) | SubqueryAlias(_) => was_sorted,
                _ => false,
            };
            let LogicalPlan::TableScan(scan) = node else { return Ok(Transformed::no(node)) };
            Ok(match was_sorted.then(|| large_table(&scan)).flatten() {
                Some(table) => Transformed::yes(LogicalPlan::TableScan(TableScan {
                    source: provider_as_source(Arc::new(LargeTable(table))),
                    ..scan
                })),
                None => Transformed::no(LogicalPlan::TableScan(scan)),
            })
        });
        rewritten.data()
    }

    fn name(&self) -> &str {
        "GpuScanRule"
    }
}

/// A guess by the function's name will do, since a snapshot changes no result.
fn is_ordered(call: &Expr) -> bool {
    let is_ordered = |part: &Expr| match part {
        Expr::AggregateFunction(AggregateFunction { func, params }) => {
            params.distinct
                || !params.order_by.is_empty()
                || func.supports_within_group_clause()
                || func.name() == "median"
        }
        _ => false,
    };
    call.exists(|part| Ok(is_ordered(part))).unwrap_or(false)
}

/// A table with a declared order keeps its own scan, which knows of that.
fn large_table(scan: &TableScan) -> Option<Arc<MemTable>> {
    let table = (source_as_provider(&scan.source).ok()? as Arc<dyn Any + Send + Sync>).downcast::<MemTable>().ok()?;
    let batches: usize = table.batches.iter().filter_map(|partition| Some(partition.try_read().ok()?.len())).sum();
    let is_unordered = table.sort_order.lock().is_empty();
    (batches >= MIN_BATCHES && is_unordered).then_some(table)
}

#[derive(Debug)]
struct LargeTable(Arc<MemTable>);

#[async_trait]
impl TableProvider for LargeTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.0.constraints()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema();
        let columns = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let snapshot = read_partitions(&self.0, |partitions| Snapshot::new(&schema, &columns, partitions)).await?;
        SnapshotSource::scan(Arc::new(snapshot), None)
    }
}
