//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::physical_plan::parquet::ParquetSink;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, ReplaceChildrenOptions,
};
use futures::stream;

use super::driver::{Rows, Write};
use super::names::RangeFiles;
use super::output::WriteMetrics;

const NAME: &str = "GpuParquetSinkExec";

/// Writes sorted rows to Parquet files, many row groups at a time. It stands for a `DataSinkExec` with a `ParquetSink`.
///
/// [`GpuSortRule`](crate::GpuSortRule) creates it.
#[derive(Clone, Debug)]
pub struct GpuParquetSinkExec {
    /// Invariant: a `DataSinkExec` with a `ParquetSink`.
    stock: Arc<dyn ExecutionPlan>,
    metrics: ExecutionPlanMetricsSet,
}

impl GpuParquetSinkExec {
    pub(crate) fn new(stock: Arc<dyn ExecutionPlan>) -> Result<Self> {
        Self::parts_of(stock.as_ref()).ok_or_else(|| internal_datafusion_err!("{} writes no Parquet", stock.name()))?;
        Ok(Self { stock, metrics: ExecutionPlanMetricsSet::new() })
    }

    /// `None` unless the node writes Parquet.
    pub(crate) fn parts_of(node: &dyn ExecutionPlan) -> Option<(&DataSinkExec, &ParquetSink)> {
        let node = node.downcast_ref::<DataSinkExec>()?;
        Some((node, node.sink().downcast_ref()?))
    }

    /// Writes one partition of `plan` as the node `stock` would write its input, and returns the number of rows.
    pub(crate) fn write(
        stock: Arc<dyn ExecutionPlan>,
        plan: Arc<dyn ExecutionPlan>,
        partition: usize,
        of_range: Option<RangeFiles>,
        metrics: &ExecutionPlanMetricsSet,
        context: Arc<TaskContext>,
    ) -> impl Future<Output = Result<usize>> + use<> {
        let metrics = WriteMetrics::new(metrics, partition);
        async move {
            let Some(sink) = Self::parts_of(stock.as_ref()) else { return internal_err!("{NAME} has no sink") };
            Write::new(NAME, sink, Rows { plan, partition, of_range }, metrics, context)?.run().await
        }
    }

    pub(crate) fn stock_plan(&self) -> &Arc<dyn ExecutionPlan> {
        &self.stock
    }
}

impl DisplayAs for GpuParquetSinkExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let path = Self::parts_of(self.stock.as_ref()).map_or("", |(_, sink)| &sink.config().original_url);
        match format {
            DisplayFormatType::Default | DisplayFormatType::Verbose => write!(f, "{NAME}: path={path}"),
            DisplayFormatType::TreeRender => writeln!(f, "path={path}"),
        }
    }
}

impl ExecutionPlan for GpuParquetSinkExec {
    fn name(&self) -> &str {
        NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.stock.children()
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        self.input_distribution_requirements().into_per_child()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.stock.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.stock.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.stock.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.stock.benefits_from_input_partitioning()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(f)
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        _options: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(replace_children_if_necessary(Arc::clone(&self.stock), children)?)?))
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        self.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if partition != 0 {
            return internal_err!("{NAME} has no partition {partition}");
        }
        let (input, schema) = (Arc::clone(self.children()[0]), self.schema());
        let written = Self::write(Arc::clone(&self.stock), input, 0, None, &self.metrics, context);
        let count = async move {
            Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![written.await? as u64]))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(count))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        crate::exec::marker::Marker::encode(NAME, Vec::new(), &self.stock, context)
    }
}
