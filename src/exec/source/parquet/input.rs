//! The steps of the source.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{FutureExt, future};
use tokio::runtime::Handle;

use super::choice::Choice;
use super::jobs::{Job, jobs_for, left_to_stock};
use super::load::{Counters, Decoded, host_budget, load};
use super::parts::scan_in_parts;
use super::scan::{Scan, columns_in, listed_bytes, parts_of};
use super::survey::{Survey, check_unchanged};
use crate::device::{Gpu, fleet};
use crate::exec::cost::{CostModel, Workload};
use crate::exec::execution::{ExecError, ExecResult, Execution, GpuExecution};
use crate::exec::memory::Charge;
use crate::exec::runtime::joined;
use crate::exec::source::interface::{Shortcut, Source};
use crate::exec::source::refusal::Refusal;
use crate::exec::source::request::TableRequest;
use crate::exec::source::upstream::DeviceRows;
use crate::exec::source::view::View;
use crate::exec::stock::StockNodes;
use crate::table::{DeviceTable, InputSize, RowOrder, TableBuilder, UPLOAD_BYTES, max_threads};

type Plan = Arc<dyn ExecutionPlan>;

/// Smaller input is not worth a look.
const FEW_BYTES: usize = 256 << 10;

pub struct ParquetInput {
    /// It stays unread, and so serves any fallback.
    plan: Plan,
    scan: Arc<Scan>,
    /// The operator's input, over the scan's table.
    view: View,
    chosen: Option<Chosen>,
    /// Set if the device is to decode the scan in parts.
    too_large: Option<(GpuExecution, Survey)>,
    /// Of the rows that pass the view's conditions, once they are loaded.
    size: InputSize,
    decoded: Decoded,
}

struct Chosen {
    survey: Survey,
    jobs: VecDeque<Job>,
    /// For what the jobs have fetched ahead.
    _fetched: Charge,
}

fn declined(Refusal(reason): Refusal) -> ExecError {
    log::debug!("DataFusion's reader decodes the Parquet files: {reason}");
    ExecError::Declined(reason.into())
}

impl ParquetInput {
    /// `None` unless `plan` only projects, filters and deals out the rows of a Parquet scan, and `partitions` are all that it has.
    pub fn of(execution: &Execution, plan: &Plan, partitions: &Range<usize>) -> Option<Self> {
        // Without a runtime no task can be spawned.
        Handle::try_current().ok()?;
        // The partitions of a scan share out its files as they go, so only all of them can be replaced.
        if !execution.options.parquet_reader || partitions.len() < plan.output_partitioning().partition_count() {
            return None;
        }
        let (node, between) = View::split(plan);
        let (config, source) = parts_of(node.as_ref())?;
        if !execution.options.is_forced() && listed_bytes(&config) < FEW_BYTES {
            return None;
        }
        let scan = Scan::new(config, &source, &execution.context);
        let found = scan.and_then(|scan| Ok((scan.view.clone().through(&between)?, Arc::new(scan))));
        let (view, scan) = found.map_err(declined).ok()?;
        Some(Self {
            plan: Arc::clone(plan),
            scan,
            view,
            chosen: None,
            too_large: None,
            size: InputSize::default(),
            decoded: Decoded::default(),
        })
    }

    /// The columns of the scan's table that the request needs, in order. Those of type Null have nothing to read.
    fn needed_columns(&self, request: &TableRequest) -> ExecResult<Vec<usize>> {
        let exprs = request.columns_behind(&self.view)?;
        let named = columns_in(exprs.iter().flatten().chain(&self.view.conditions));
        Ok(named.into_iter().filter(|&column| !self.scan.schema().field(column).data_type().is_null()).collect())
    }

    /// The scan's table. Declines with a fault of a file, unless that is a change.
    async fn decode(&mut self, gpu: &GpuExecution) -> ExecResult<DeviceRows> {
        let Some(Chosen { survey, jobs, .. }) = &mut self.chosen else {
            return Err(internal_datafusion_err!("no source was chosen").into());
        };
        let loaded = load(gpu, self.scan.schema(), &survey.groups, &survey.columns, mem::take(jobs)).await;
        if matches!(loaded, Ok(_) | Err(ExecError::Declined(_))) {
            check_unchanged(&survey.groups).await?;
        }
        let table;
        (table, self.decoded) = loaded?;
        let order = gpu.with_stream(move |stream| {
            let order = RowOrder::unsorted(&stream, &table)?;
            stream.synchronize()?;
            Ok(Arc::new(order))
        });
        Ok(DeviceRows { gpu: gpu.clone(), order: order.await?, schema: survey.schema(&self.scan), size: survey.size() })
    }
}

/// Lets the first jobs fetch their bytes, as far as the memory pool allows.
async fn fetch_ahead(execution: &Execution, jobs: &mut VecDeque<Job>, charge: &mut Charge) {
    let has_room = |job: &&mut Job| {
        let bytes = charge.bytes() + job.host_bytes();
        bytes <= host_budget(execution) && charge.try_resize(bytes).is_ok()
    };
    let first: Vec<_> = jobs.iter_mut().take(4 * max_threads()).take_while(has_room).collect();
    future::join_all(first.into_iter().map(Job::fetch_ahead)).await;
}

#[async_trait]
impl Source for ParquetInput {
    async fn choose(
        &mut self,
        execution: &Arc<Execution>,
        request: &TableRequest,
        workload: &dyn Workload,
    ) -> ExecResult<GpuExecution> {
        let options = &execution.options;
        let cost = CostModel { options, workload, concurrent_partitions: 1 };
        let choice = Choice { cost, scan: &self.scan, view: &self.view, request };
        let columns = self.needed_columns(request)?;
        choice.by_listing(columns.len()).map_err(declined)?;
        GpuExecution::check_available(execution).and_then(|()| Ok(Gpu::check_driver(options.device)?))?;

        // Pruning may leave too little to start the GPU for. Otherwise it starts while the footers are read.
        let is_cold = fleet::opened(options.device).is_none();
        let mut opening = GpuExecution::open(execution).boxed();
        if is_cold && !choice.drops_rows() {
            let execution = Arc::clone(execution);
            let task = SpawnedTask::spawn(async move { GpuExecution::open(&execution).await });
            opening = async { joined(task).await? }.boxed();
        }
        let survey = Survey::of(&self.scan, &columns).await.map_err(declined)?;
        choice.by_footers(&survey).map_err(declined)?;

        let read_bytes = UPLOAD_BYTES.min(execution.transfer_bytes());
        let mut jobs = jobs_for(&survey.groups, &survey.columns, read_bytes).map_err(left_to_stock)?;
        let mut fetched = execution.account.charge();
        let gpu = match is_cold {
            true => future::join(opening, fetch_ahead(execution, &mut jobs, &mut fetched)).await.0?,
            false => opening.await?,
        };

        // An attempt that is bound to fail would read most of the files for nothing.
        let size = survey.size();
        let copies = if self.view.conditions.is_empty() { 0 } else { size.uploaded_bytes };
        let footprint = InputSize { bytes: size.uploaded_bytes, ..size }.footprint() + copies;
        if footprint > gpu.client.device_limit().bytes || TableBuilder::check_row_count(size.rows).is_err() {
            self.too_large = Some((gpu, survey));
            return Err(ExecError::Declined("the rows do not fit the device at once".into()));
        }
        self.chosen = Some(Chosen { survey, jobs, _fetched: fetched });
        Ok(gpu)
    }

    async fn load(&mut self, gpu: &GpuExecution, request: &TableRequest) -> ExecResult<Option<Arc<DeviceTable>>> {
        let _timer = gpu.metrics.upload_time.timer();
        let all = self.decode(gpu).await?;
        self.chosen = None;
        BaselineMetrics::new(&self.scan.metrics, 0).record_output(all.order.rows());
        let rows = all.passing(gpu, self.view.conditions.clone()).await?;
        self.size = rows.size;
        if rows.order.rows() == 0 {
            return Ok(None);
        }
        self.view.conditions.clear();
        rows.table_for(gpu, &self.view, request).await
    }

    fn size(&self) -> InputSize {
        self.size
    }

    async fn release(&mut self, gpu: &GpuExecution, _keeps_input: bool) -> Result<()> {
        gpu.metrics.input_rows.add(self.size.rows);
        gpu.metrics.gpu_rows.add(self.size.rows);
        Counters::of(gpu).add(self.decoded);
        self.scan.publish_metrics();
        Ok(())
    }
}

impl Shortcut for ParquetInput {
    fn into_plan(self: Box<Self>, _fault: Option<ExecError>) -> Result<Plan> {
        let Self { plan, scan, too_large, .. } = *self;
        let (node, between) = View::split(&plan);
        let Some(replay) = too_large.and_then(|(gpu, survey)| scan_in_parts(gpu, scan, node, survey)) else {
            return Ok(plan);
        };
        match StockNodes::new(between.into_iter().cloned().collect()) {
            Some(nodes) => Ok(Arc::clone(nodes.over(replay)?.top())),
            None => Ok(replay),
        }
    }
}
