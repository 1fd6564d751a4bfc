//! The source of a `DataSourceExec` that reads a snapshot.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, Partitioning, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use futures::{StreamExt, stream};

use super::rows::{Snapshot, pick_columns};
use crate::exec::runtime::first_rows;

#[derive(Clone)]
pub struct SnapshotSource {
    pub snapshot: Arc<Snapshot>,
    /// The snapshot's columns that it returns.
    pub columns: Arc<[usize]>,
    schema: SchemaRef,
    /// The batches of each. Together they have all, in order.
    partitions: Arc<[Range<usize>]>,
    fetch: Option<usize>,
}

impl SnapshotSource {
    pub fn scan(snapshot: Arc<Snapshot>, columns: Option<&Vec<usize>>) -> Result<Arc<dyn ExecutionPlan>> {
        let columns: Arc<[_]> =
            columns.map_or_else(|| (0..snapshot.schema.fields().len()).collect(), |some| some[..].into());
        let schema = Arc::new(snapshot.schema.project(&columns)?);
        let partitions = Arc::clone(&snapshot.partitions);
        Ok(DataSourceExec::from_data_source(Self { snapshot, columns, schema, partitions, fetch: None }))
    }

    /// `None` unless `plan` is the scan of all rows of a snapshot.
    pub fn of(plan: &dyn ExecutionPlan) -> Option<&Self> {
        plan.downcast_ref::<DataSourceExec>()?
            .data_source()
            .downcast_ref::<Self>()
            .filter(|source| source.fetch.is_none())
    }

    /// With all columns of the snapshot.
    pub fn batches(&self, partition: usize) -> Option<&[RecordBatch]> {
        Some(&self.snapshot.batches[self.partitions.get(partition)?.clone()])
    }
}

impl fmt::Debug for SnapshotSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DataSource for SnapshotSource {
    fn open(&self, partition: usize, _context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(batches) = self.partitions.get(partition).cloned() else {
            return internal_err!("a table has no partition {partition}");
        };
        // A copy, so that this partition's batches count their references by themselves.
        let Self { snapshot, columns, .. } = self.clone();
        let schema = Arc::new(Schema::clone(&self.schema));
        let batches =
            stream::iter(batches.map(move |index| pick_columns(&snapshot.batches[index], &columns, &schema))).boxed();
        let batches = if let Some(fetch) = self.fetch { first_rows(batches, fetch) } else { batches };
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let place = if self.snapshot.is_kept_on_gpu() { "gpu_table" } else { "memory" };
        let rows = self.snapshot.rows();
        match format {
            DisplayFormatType::Default | DisplayFormatType::Verbose => {
                write!(f, "partitions={}, format={place}, rows={rows}", self.partitions.len())?;
                self.fetch.map_or(Ok(()), |fetch| write!(f, ", fetch={fetch}"))
            }
            DisplayFormatType::TreeRender => writeln!(f, "format={place}\nrows={rows}"),
        }
    }

    fn repartitioned(
        &self,
        count: usize,
        _min_file_bytes: usize,
        _order: Option<LexOrdering>,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        let Snapshot { batches, row_starts, .. } = self.snapshot.as_ref();
        if self.fetch.is_some() || self.partitions.len() >= count || batches.len() < count {
            return Ok(None);
        }
        let start = |partition: usize| match partition < count {
            true => row_starts.partition_point(|&rows| rows < self.snapshot.rows() / count * partition),
            false => batches.len(),
        };
        let partitions: Arc<[_]> = (0..count).map(|partition| start(partition)..start(partition + 1)).collect();
        // If a few batches have most rows, dealing out their slices does better.
        let is_even = !partitions.iter().any(Range::is_empty);
        Ok(is_even.then(|| Arc::new(Self { partitions, ..self.clone() }) as _))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(&self.schema))
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let batches =
            partition.map_or(Some(0..self.snapshot.batches.len()), |partition| self.partitions.get(partition).cloned());
        let statistics = batches.map(|batches| self.snapshot.statistics(&self.columns, batches));
        let statistics = statistics.unwrap_or_else(|| Statistics::new_unknown(&self.schema));
        Ok(Arc::new(if self.fetch.is_some() { statistics.to_inexact() } else { statistics }))
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(Self { fetch, ..self.clone() }))
    }

    fn fetch(&self) -> Option<usize> {
        self.fetch
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        let picks = projection.iter().map(|output| {
            let column = output.expr.downcast_ref::<Column>().filter(|column| column.name() == output.alias)?;
            self.columns.get(column.index()).copied()
        });
        let Some(columns) = picks.collect::<Option<Arc<[_]>>>() else { return Ok(None) };
        Ok(Some(Arc::new(Self { schema: Arc::new(self.snapshot.schema.project(&columns)?), columns, ..self.clone() })))
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// The rows travel with the plan, and arrive as an ordinary table.
    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        use datafusion::datasource::memory::MemorySourceConfig;
        let partitions: Vec<_> =
            self.partitions.iter().map(|batches| self.snapshot.batches[batches.clone()].to_vec()).collect();
        let stock =
            MemorySourceConfig::try_new(&partitions, Arc::clone(&self.snapshot.schema), Some(self.columns.to_vec()))?;
        stock.with_limit(self.fetch).try_to_proto(context)
    }
}
