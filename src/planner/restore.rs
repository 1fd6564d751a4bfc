//! The rule that undoes ours, for plans that are optimized a second time.

use std::iter::successors;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use crate::exec::{
    CorrectedScanExec, CorrectedWindowExec, GpuAggregateExec, GpuParquetSinkExec, GpuSortExec, GpuWindowExec,
    KeptAggregateExec, StagedSinkExec,
};

/// Puts back the stock nodes of any finished plan within a plan, such as one that a `TableProvider` has made.
///
/// It runs first, because DataFusion's rules find sorts by their type. They would not keep the order that
/// one of our nodes gives a query's result, nor push a limit or a filter through it.
#[derive(Debug)]
pub struct RestoreStockNodes;

impl PhysicalOptimizerRule for RestoreStockNodes {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let restored = plan.transform_down(|node| {
            // The stock nodes of a window may be corrected ones.
            let stock = successors(stock_plan_of(&node), |&stock| stock_plan_of(stock)).last().cloned();
            Ok(stock.map_or(Transformed::no(node), Transformed::yes))
        });
        restored.data()
    }

    fn name(&self) -> &str {
        "GpuSortRestoreRule"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn stock_plan_of(node: &Arc<dyn ExecutionPlan>) -> Option<&Arc<dyn ExecutionPlan>> {
    let candidates = [
        node.downcast_ref().map(GpuSortExec::stock_plan),
        node.downcast_ref().map(GpuWindowExec::stock_plan),
        node.downcast_ref().map(GpuAggregateExec::stock_plan),
        node.downcast_ref().map(|KeptAggregateExec { stock, .. }| stock),
        node.downcast_ref().map(CorrectedScanExec::stock_plan),
        node.downcast_ref().map(CorrectedWindowExec::stock_plan),
        node.downcast_ref().map(GpuParquetSinkExec::stock_plan),
        StagedSinkExec::downcast(node).map(StagedSinkExec::stock_plan),
    ];
    candidates.into_iter().flatten().next()
}
