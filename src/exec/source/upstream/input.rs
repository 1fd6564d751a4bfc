//! The source that takes over another operator's result.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::BoxFuture;

use super::producer::{Inquiry, Produced, Product};
use super::rows::{DeviceRows, OrderedColumns};
use crate::exec::cost::{CostModel, Workload};
use crate::exec::execution::{ExecError, ExecResult, Execution, GpuExecution};
use crate::exec::source::compose::compose;
use crate::exec::source::interface::{Shortcut, Source};
use crate::exec::source::request::TableRequest;
use crate::exec::source::view::{View, is_exchange};
use crate::exec::stock::{ReplayExec, StockNodes};
use crate::table::{DeviceTable, InputSize, RowOrder, SortKey};

type Plan = Arc<dyn ExecutionPlan>;

/// Whether `plan` only projects, filters and deals out the output of one of our operators.
pub fn is_from_operator(plan: &Plan) -> bool {
    Inquiry::ask(View::split(plan).0).is_some()
}

/// A consumer's hold on the operator below it.
///
/// 1. [`Self::start`] executes that operator, which [stops](Self::produce) before its download.
/// 2. The consumer takes the rows. The host evaluates any filter between the two, and a bit a row goes up.
/// 3. Either the consumer releases the operator, or it asks for a plan, which downloads the rows after all.
pub struct Upstream {
    producer: Plan,
    /// The producer's partitions that have been started.
    partitions: Range<usize>,
    /// The projections, filters and exchanges between the producer and the consumer.
    between: Option<StockNodes>,
    /// The consumer's input, over the producer's table.
    view: View,
    producing: Option<BoxFuture<'static, Result<Produced>>>,
    product: Option<Box<dyn Product>>,
    rows: Option<DeviceRows>,
}

impl Upstream {
    /// `None` unless these `partitions` of `plan` hold the whole result of one execution of one of our operators.
    pub fn start(plan: &Plan, partitions: &Range<usize>, context: &Arc<TaskContext>) -> Result<Option<Self>> {
        let (node, between) = View::split(plan);
        let Some(producer) = Inquiry::ask(node) else { return Ok(None) };
        let all_of = |plan: &Plan| 0..plan.output_partitioning().partition_count();
        let needed = match between.iter().any(|node| is_exchange(node)) {
            true if *partitions != all_of(plan) => return Ok(None),
            true => all_of(node),
            false => partitions.clone(),
        };
        if producer.partitions_with(needed.start) != needed {
            return Ok(None);
        }
        let Some(Ok(view)) = producer.view().map(|view| view.through(&between)) else { return Ok(None) };
        Ok(Some(Self {
            producing: Some(producer.start(needed.start, Arc::clone(context))?),
            producer: Arc::clone(node),
            partitions: needed,
            between: StockNodes::new(between.into_iter().cloned().collect()),
            view,
            product: None,
            rows: None,
        }))
    }

    /// Waits for the producer. Declines unless its result is on the device.
    pub async fn produce(&mut self) -> ExecResult<DeviceRows> {
        if let Some(producing) = self.producing.take() {
            let Produced { rows, product } = producing.await?;
            self.product = Some(product);
            self.rows = rows;
        }
        self.rows.clone().ok_or_else(|| ExecError::Declined("the rows are not on the device".into()))
    }

    /// The rows that pass the view's conditions, unless there are none. Other columns are then needed for those alone.
    async fn passing_rows(&mut self, gpu: &GpuExecution) -> ExecResult<Option<DeviceRows>> {
        let mut rows = self.produce().await?;
        if !self.view.conditions.is_empty() {
            rows = rows.passing(gpu, self.view.conditions.clone()).await?;
            self.view.conditions.clear();
            self.rows = Some(rows.clone());
        }
        Ok(Some(rows).filter(|rows| rows.order.rows() > 0))
    }

    /// For a consumer that keeps the order. Nothing is copied if the producer has every column where it belongs.
    pub async fn in_order(&mut self, request: &TableRequest) -> ExecResult<OrderedColumns> {
        let no_rows = || ExecError::Declined("there are no rows".into());
        let gpu = self.produce().await?.gpu;
        let rows = self.passing_rows(&gpu).await?.ok_or_else(no_rows)?;
        let wanted = request.columns_behind(&self.view)?;
        let table = rows.order.table();
        let ready = wanted.iter().enumerate().map(|(to, expr)| {
            let Some(expr) = expr else { return Some(None) };
            let column = expr.downcast_ref::<Column>()?.index();
            let can_order = request.keys_on(to).all(|key| table.can_order_by(&SortKey { column, ..key.clone() }));
            (can_order && !table.is_on_host_by_choice(column)).then_some(Some(column))
        });
        if let Some(columns) = ready.collect() {
            return Ok(OrderedColumns::new(rows, columns, &request.keys));
        }

        let table = compose(&gpu, &rows, &self.view, request, &[]).await?.ok_or_else(no_rows)?;
        let order = gpu.with_stream(move |stream| {
            let order = RowOrder::unsorted(&stream, &table)?;
            stream.synchronize()?;
            Ok(Arc::new(order))
        });
        let composed = DeviceRows { order: order.await?, schema: request.table_schema(), ..rows };
        Ok(OrderedColumns::new(composed, (0..wanted.len()).map(Some).collect(), &request.keys))
    }

    /// The consumer has done its work.
    pub async fn finish(&mut self) -> Result<()> {
        match &mut self.product {
            Some(product) => product.release().await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Source for Upstream {
    async fn choose(
        &mut self,
        execution: &Arc<Execution>,
        request: &TableRequest,
        workload: &dyn Workload,
    ) -> ExecResult<GpuExecution> {
        let DeviceRows { gpu, size, .. } = self.produce().await?;
        let cost = CostModel { options: &execution.options, workload, concurrent_partitions: 1 };
        if !cost.pays_if_on_device(size.rows, size, request.limit_rows()) {
            return Err(ExecError::Declined("the CPU is faster for so few rows".into()));
        }
        GpuExecution::on(execution, gpu.client.gpu())
    }

    async fn load(&mut self, gpu: &GpuExecution, request: &TableRequest) -> ExecResult<Option<Arc<DeviceTable>>> {
        let _timer = gpu.metrics.upload_time.timer();
        let Some(rows) = self.passing_rows(gpu).await? else { return Ok(None) };
        rows.table_for(gpu, &self.view, request).await
    }

    fn size(&self) -> InputSize {
        self.rows.as_ref().map(|rows| rows.size).unwrap_or_default()
    }

    async fn release(&mut self, gpu: &GpuExecution, _keeps_input: bool) -> Result<()> {
        gpu.metrics.input_rows.add(self.size().rows);
        gpu.metrics.gpu_rows.add(self.size().rows);
        self.finish().await
    }
}

impl Shortcut for Upstream {
    fn into_plan(self: Box<Self>, fault: Option<ExecError>) -> Result<Plan> {
        let product = self.product.ok_or_else(|| internal_datafusion_err!("the producer has not finished"))?;
        let streams = self.partitions.zip(product.into_streams(fault));
        let replay = ReplayExec::plan(Arc::clone(self.producer.properties()), streams);
        match self.between {
            Some(nodes) => Ok(Arc::clone(nodes.over(replay)?.top())),
            None => Ok(replay),
        }
    }
}
