//! Aggregates one group that fits neither the device nor the memory pool.
//!
//! Its rows go to disk. For each pass a `GpuSortExec` puts them in order, onto disk again, and each function [reads](super::streamed) them from there.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, Partitioning, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties, SpillManager};
use futures::TryStreamExt;

use super::plan::AggregatePlan;
use super::streamed::evaluate;
use crate::exec::execution::{ExecResult, GpuExecution};
use crate::exec::memory::{DiskRun, DiskWriter};
use crate::exec::sort::{GpuSortExec, StockSort};
use crate::exec::source::Inquiry;
use crate::exec::stock::ReplayExec;
use crate::table::{RowQueue, SortKey};

pub struct LargeGroup<'a> {
    disk: Disk<'a>,
    plan: &'a AggregatePlan,
    rows: DiskWriter,
}

impl<'a> LargeGroup<'a> {
    /// `member` is one of its rows.
    pub fn new(gpu: &'a GpuExecution, plan: &'a AggregatePlan, member: &RecordBatch) -> ExecResult<Self> {
        let schema = table_of(plan, member)?.schema();
        let files = SpillManager::new(gpu.context.runtime_env(), gpu.metrics.spill_metrics(), Arc::clone(&schema));
        let files = files.with_compression_type(gpu.context.session_config().spill_compression());
        Ok(Self { rows: DiskWriter::create(&files, 1)?, disk: Disk { gpu, files, schema }, plan })
    }

    pub async fn push(&mut self, rows: RowQueue) -> ExecResult<()> {
        let batches = rows.into_batches().map(|batch| table_of(self.plan, &batch)).collect::<ExecResult<_>>()?;
        Ok(self.rows.append(batches).await?)
    }

    /// The group's one row of the result.
    pub async fn aggregate(self) -> Result<RecordBatch> {
        let (unsorted, schema) = (self.rows.finish().await?, self.plan.stock.top().schema());
        let mut columns = vec![Arc::new(NullArray::new(1)) as ArrayRef; schema.fields().len()];
        for pass in &self.plan.program.passes {
            let rows = self.disk.sorted(unsorted.clone(), &pass.order).await?;
            for call in &pass.calls {
                columns[call.result] = evaluate(call, &rows, &self.disk.schema, &self.disk.gpu.account).await?;
            }
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// The columns that the program names, with a placeholder for each that it does not read.
fn table_of(plan: &AggregatePlan, batch: &RecordBatch) -> ExecResult<RecordBatch> {
    let columns = plan.request.evaluate(batch)?.into_iter().enumerate().map(|(index, column)| {
        let is_read = plan.request.is_payload(index) || plan.request.keys_on(index).next().is_some();
        (index.to_string(), if is_read { column } else { Arc::new(NullArray::new(column.len())) }, true)
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns).map_err(DataFusionError::from)?)
}

struct Disk<'a> {
    gpu: &'a GpuExecution,
    files: SpillManager,
    schema: SchemaRef,
}

impl Disk<'_> {
    async fn sorted(&self, rows: DiskRun, keys: &[SortKey]) -> Result<DiskRun> {
        let key_of = |key: &SortKey| {
            PhysicalSortExpr::new(Arc::new(Column::new(self.schema.field(key.column).name(), key.column)), key.options)
        };
        let Some(order) = LexOrdering::new(keys.iter().map(key_of)) else { return Ok(rows) };
        let known = EquivalenceProperties::new(Arc::clone(&self.schema));
        let properties = PlanProperties::new(
            known,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let rows = Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows.read()));
        let stock: Arc<dyn ExecutionPlan> =
            Arc::new(SortExec::new(order, ReplayExec::plan(Arc::new(properties), [(0, rows as _)])));
        let sort: Arc<dyn ExecutionPlan> = Arc::new(GpuSortExec::new(StockSort::recognize_again(&stock)?, None));
        Inquiry::ask(&sort).inspect(|sort| self.gpu.metrics.nest(Arc::clone(sort.metrics()), false));

        let mut batches = sort.execute(0, Arc::clone(&self.gpu.context))?;
        let mut sorted = DiskWriter::create(&self.files, 1)?;
        while let Some(batch) = batches.try_next().await? {
            sorted.append(vec![batch]).await?;
        }
        sorted.finish().await
    }
}
