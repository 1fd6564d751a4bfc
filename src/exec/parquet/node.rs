//! The plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::physical_plan::parquet::ParquetSink;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use super::output::WriteMetrics;
use super::write::{Rows, Write, Written};
use crate::exec::publish::JobId;
use crate::exec::runtime::row_count;
use crate::exec::stock::plans_as_stock;

const NAME: &str = "GpuParquetSinkExec";

/// Writes sorted rows, or any result of this crate's operators, to Parquet files, many row groups at a time.
/// It stands for a `DataSinkExec` with a `ParquetSink`.
///
/// [`GpuSortRule`](crate::GpuSortRule) creates it.
///
/// ```
/// use datafusion::common::tree_node::TreeNode;
/// use datafusion_gpu_sort::GpuParquetSinkExec;
///
/// # use datafusion::{execution::SessionStateBuilder, prelude::SessionContext};
/// # use datafusion_gpu_sort::GpuSortSessionExt;
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// # let session = SessionContext::new_with_state(SessionStateBuilder::new().with_default_features().with_gpu_sort().build());
/// let sql = "COPY (SELECT * FROM range(1000000) ORDER BY value % 7) TO 'sorted.parquet'";
/// let plan = session.sql(sql).await?.create_physical_plan().await?;
/// assert!(plan.exists(|node| Ok(node.is::<GpuParquetSinkExec>()))?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct GpuParquetSinkExec {
    /// Invariant: a `DataSinkExec` with a `ParquetSink`.
    stock: Arc<dyn ExecutionPlan>,
    job: Option<JobId>,
    metrics: ExecutionPlanMetricsSet,
}

impl GpuParquetSinkExec {
    pub(crate) fn new(stock: Arc<dyn ExecutionPlan>, job: Option<JobId>) -> Result<Self> {
        Self::parts_of(stock.as_ref()).ok_or_else(|| internal_datafusion_err!("{} writes no Parquet", stock.name()))?;
        Ok(Self { stock, job, metrics: ExecutionPlanMetricsSet::new() })
    }

    fn with_stock(&self, stock: Arc<dyn ExecutionPlan>) -> Self {
        Self { stock, job: self.job, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// `None` unless the node writes Parquet.
    pub(crate) fn parts_of(node: &dyn ExecutionPlan) -> Option<(&DataSinkExec, &ParquetSink)> {
        let node = node.downcast_ref::<DataSinkExec>()?;
        Some((node, node.sink().downcast_ref()?))
    }

    /// Writes `rows` as the node `stock` would write its input.
    pub(crate) fn write(
        stock: Arc<dyn ExecutionPlan>,
        rows: Rows,
        metrics: &ExecutionPlanMetricsSet,
        context: Arc<TaskContext>,
    ) -> impl Future<Output = Result<Written>> + use<> {
        let metrics = WriteMetrics::new(metrics, rows.partition);
        async move {
            let Some(sink) = Self::parts_of(stock.as_ref()) else { return internal_err!("{NAME} has no sink") };
            Write::new(NAME, sink, rows, metrics, context)?.run().await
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
    plans_as_stock!();

    fn name(&self) -> &str {
        NAME
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if partition != 0 {
            return internal_err!("{NAME} has no partition {partition}");
        }
        let rows = Rows { plan: Arc::clone(self.children()[0]), partition, job: self.job, range: None };
        let written = Self::write(Arc::clone(&self.stock), rows, &self.metrics, context);
        Ok(row_count(self.schema(), async move {
            let (rows, files) = written.await?;
            files.publish().await.map(|()| rows)
        }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        crate::exec::stock::Marker::encode(self.clone(), &self.stock, context)
    }
}
