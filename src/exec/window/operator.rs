//! A chain of windows as an operator.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::cost::WindowWorkload;
use super::plan::WindowPlan;
use crate::device::Stream;
use crate::exec::cost::Workload;
use crate::exec::download::{Output, Step};
use crate::exec::driver::{GroupWise, InParts, Operator, WholeGroups};
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::source::{HostInput, TableRequest, View};
use crate::exec::stock::StockNodes;
use crate::table::{DeviceTable, RowOrder, TableResult};

/// What a function's result counts for in the memory pool.
const RESULT_BYTES: usize = 16;

impl Operator for WindowPlan {
    fn stock(&self) -> &StockNodes {
        &self.stock
    }

    fn mixes_partitions(&self) -> bool {
        self.mixes_partitions
    }

    fn request(&self) -> Result<TableRequest> {
        Ok(self.request.clone())
    }

    fn workload(&self) -> Box<dyn Workload> {
        Box::new(WindowWorkload::of(self))
    }

    fn run(&self, stream: &Stream, table: &Arc<DeviceTable>, _request: &TableRequest) -> TableResult<RowOrder> {
        self.program.run(stream, table)
    }

    fn output(self: Arc<Self>, _request: &TableRequest) -> Result<Output> {
        let mut output = Output { fetch: self.fetch, ..Output::plain(Arc::clone(&self.returned)) };
        let when = if ends_in_merge(&self.stock) { &mut output.in_parallel } else { &mut output.on_demand };
        let schema = self.stock.top().schema();
        *when = Some(Arc::new(move |batch| self.view.apply(batch, &schema)) as Step);
        Ok(output)
    }

    fn view(&self) -> Option<View> {
        self.fetch.is_none().then(|| self.view.clone())
    }

    fn in_parts(
        self: Arc<Self>,
        gpu: &GpuExecution,
        request: &Arc<TableRequest>,
        input: &mut HostInput,
        cause: Option<ExecError>,
    ) -> ExecResult<InParts> {
        match (cause, &self.in_parts) {
            (None, _) => {
                let plan = GroupWise {
                    request: Arc::clone(request),
                    keys: self.program.windows().flat_map(|window| window.partition_by.clone()).collect(),
                    returned: Arc::clone(&self.returned),
                    result_bytes: RESULT_BYTES * self.program.steps.len(),
                    group_name: "a window partition",
                    operator: self,
                };
                Ok(InParts::Own(Box::new(WholeGroups::new(gpu, plan, input))))
            }
            (Some(_), Some(nodes)) => Ok(InParts::Nodes(nodes.clone())),
            (Some(cause), None) => Err(cause),
        }
    }

    fn streams(&self) -> bool {
        self.has_sorted_input
    }
}

/// Whether the stock nodes evaluate their last expressions in several partitions, and then merge those.
fn ends_in_merge(stock: &StockNodes) -> bool {
    let computes = |projection: &ProjectionExec| projection.expr().iter().any(|column| !column.expr.is::<Column>());
    let mut downwards = stock.as_slice().iter().rev();
    let last = downwards.find(|node| node.is::<FilterExec>() || node.downcast_ref().is_some_and(computes));
    last.is_some_and(|node| node.output_partitioning().partition_count() > stock.partition_count())
}
