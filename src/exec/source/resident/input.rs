//! The source that reads the device's copy of a table.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::exec::cost::{CostModel, Workload};
use crate::exec::execution::{ExecError, ExecResult, Execution, GpuExecution};
use crate::exec::source::compose::{Evaluator, Lender, compose};
use crate::exec::source::interface::{Shortcut, Source};
use crate::exec::source::request::TableRequest;
use crate::exec::source::snapshot::{Snapshot, SnapshotSource};
use crate::exec::source::view::{View, mask_of};
use crate::table::{DeviceTable, InputSize, ResidentColumns, Side, SizeEstimator, TableBuilder, Uploader};

type Plan = Arc<dyn ExecutionPlan>;

/// The conditions are tried on this many stretches of rows, spread over the table...
const SAMPLES: usize = 32;
/// ...each of this length.
const SAMPLE_ROWS: usize = 256;

pub struct ResidentInput {
    /// It stays unread, and so serves any fallback.
    plan: Plan,
    snapshot: Arc<Snapshot>,
    view: View,
    /// Of the rows that pass the view's conditions.
    size: InputSize,
}

/// Whether `plan` only projects, filters and deals out the rows of a `GpuTable`.
pub fn is_resident(plan: &Plan) -> bool {
    ResidentInput::of(plan, &(0..plan.output_partitioning().partition_count())).is_some()
}

impl ResidentInput {
    /// `None` unless `plan` [is resident](is_resident), and `partitions` are all that it has.
    pub fn of(plan: &Plan, partitions: &Range<usize>) -> Option<Self> {
        let (scan, nodes) = View::split(plan);
        let SnapshotSource { snapshot, columns, .. } = SnapshotSource::of(scan.as_ref())?;
        if !snapshot.is_kept_on_gpu() || partitions.len() < plan.output_partitioning().partition_count() {
            return None;
        }
        let view = View::of_columns(&snapshot.schema, columns.iter().copied()).through(&nodes).ok()?;
        Some(Self { plan: Arc::clone(plan), snapshot: Arc::clone(snapshot), view, size: InputSize::default() })
    }

    /// From a sample: the size if every row passed, and the share that does. `None` if none does, or an expression fails.
    fn estimate(&self, mut estimator: SizeEstimator) -> Option<(InputSize, f64)> {
        let Snapshot { batches, row_starts, .. } = self.snapshot.as_ref();
        let View { conditions, outputs, .. } = &self.view;
        let rows = self.snapshot.rows();
        let samples = rows.div_ceil(SAMPLE_ROWS).min(if conditions.is_empty() { 1 } else { SAMPLES });
        let mut tried = 0;
        let mut passed = 0;
        let mut measured = None;
        for row in (0..samples).map(|sample| rows / samples * sample) {
            let index = row_starts.partition_point(|&start| start <= row) - 1;
            let sample = batches[index].slice(row - row_starts[index], SAMPLE_ROWS.min(row_starts[index + 1] - row));
            let mask = mask_of(conditions, &sample).ok()?;
            let count = mask.as_ref().map_or(sample.num_rows(), BooleanArray::true_count);
            tried += sample.num_rows();
            passed += count;
            if count > 0 && measured.is_none() {
                let sample = mask.map_or(Ok(sample.clone()), |mask| filter_record_batch(&sample, &mask)).ok()?;
                let columns = outputs.iter().map(|output| output.evaluate(&sample)?.into_array_of_size(count));
                measured = Some(estimator.measure(&columns.collect::<Result<Vec<_>>>().ok()?, count));
            }
        }
        Some((measured?.with_rows(rows), passed as f64 / tried as f64))
    }

    fn columns(&self) -> Result<&ResidentColumns> {
        self.snapshot.resident().ok_or_else(|| internal_datafusion_err!("the table is not kept on the GPU"))
    }
}

#[async_trait]
impl Source for ResidentInput {
    /// Starting the GPU and the first upload do not count, since the user has asked for them.
    async fn choose(
        &mut self,
        execution: &Arc<Execution>,
        request: &TableRequest,
        workload: &dyn Workload,
    ) -> ExecResult<GpuExecution> {
        let declined = || ExecError::Declined("the device's copy of the table is of no use".into());
        let options = &execution.options;
        let estimate = self.estimate(request.size_estimator()).or(options.is_forced().then(Default::default));
        let (whole, share) = estimate.ok_or_else(declined)?;
        self.size = whole.scaled(share);
        let cost = CostModel { options, workload, concurrent_partitions: 1 };
        if !cost.pays_if_on_device(whole.rows, self.size, request.limit_rows()) {
            return Err(declined());
        }
        let gpu = GpuExecution::open(execution).await?;
        // An attempt that is bound to fail would first push every other column off the device.
        let footprint = InputSize { bytes: whole.uploaded_bytes, ..whole }.footprint();
        if footprint > gpu.client.device_limit().bytes { Err(declined()) } else { Ok(gpu) }
    }

    async fn load(&mut self, gpu: &GpuExecution, request: &TableRequest) -> ExecResult<Option<Arc<DeviceTable>>> {
        let _timer = gpu.metrics.upload_time.timer();
        TableBuilder::check_row_count(self.snapshot.rows())?;
        // Columns that are on the device already are gathered there, unless their rows do not move at all.
        let mut on_host = request.must_stay_on_host.clone();
        if !request.filters_rows && self.view.conditions.is_empty() {
            on_host.extend(&request.may_stay_on_host);
        }
        let table = match self.snapshot.rows() {
            0 => None,
            _ => compose(gpu, self, &self.view, request, &on_host).await?,
        };
        self.size = self.size.with_rows(table.as_ref().map_or(0, |table| table.rows()));
        Ok(table)
    }

    fn size(&self) -> InputSize {
        self.size
    }

    async fn release(&mut self, gpu: &GpuExecution, _keeps_input: bool) -> Result<()> {
        gpu.metrics.input_rows.add(self.size.rows);
        gpu.metrics.gpu_rows.add(self.size.rows);
        Ok(())
    }
}

impl Shortcut for ResidentInput {
    fn into_plan(self: Box<Self>, _fault: Option<ExecError>) -> Result<Plan> {
        Ok(self.plan)
    }
}

#[async_trait]
impl Lender for ResidentInput {
    fn schema(&self) -> &SchemaRef {
        &self.snapshot.schema
    }

    fn makes_new_arrays(&self, _column: usize) -> bool {
        false
    }

    async fn lend(&self, gpu: &GpuExecution, column: usize, side: Side) -> ExecResult<Option<Arc<DeviceTable>>> {
        let mut uploader = uploader_of(gpu);
        let table = self.columns()?.column(&mut uploader, column, side).await;
        gpu.metrics.uploaded_bytes.add(uploader.uploaded_bytes);
        Ok(Some(table?))
    }

    async fn upload(
        &self,
        gpu: &GpuExecution,
        builder: TableBuilder,
        evaluator: Evaluator,
    ) -> ExecResult<Arc<DeviceTable>> {
        let mut uploader = uploader_of(gpu);
        let table = self.columns()?.upload(&mut uploader, builder, move |batch| evaluator.evaluate(batch)).await;
        gpu.metrics.uploaded_bytes.add(uploader.uploaded_bytes);
        Ok(table?)
    }
}

fn uploader_of(gpu: &GpuExecution) -> Uploader<'_> {
    Uploader { client: &gpu.client, threads: &gpu.threads, pinned_bytes: gpu.transfer_bytes(), uploaded_bytes: 0 }
}
