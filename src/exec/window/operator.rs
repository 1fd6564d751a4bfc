//! A chain of windows as an operator.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::cost::{WindowWorkload, has_few_groups};
use super::in_parts::WindowInParts;
use super::plan::WindowPlan;
use crate::device::Stream;
use crate::exec::cost::Workload;
use crate::exec::download::{Output, Step};
use crate::exec::driver::{InParts, Operator};
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::source::{HostInput, TableRequest, View};
use crate::exec::stock::StockNodes;
use crate::options::GpuSortOptions;
use crate::table::{DeviceTable, RowOrder, TableResult};

/// A hash aggregate holds only its groups. So `DISTINCT ON` holds no more than this of rows that are not in memory anyway.
const MAX_MEMORY_FOR_AGGREGATE: usize = 4 << 30;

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
        _request: &Arc<TableRequest>,
        input: &mut HostInput,
        cause: Option<ExecError>,
    ) -> ExecResult<InParts> {
        match (cause, &self.in_parts) {
            (None, _) => Ok(InParts::Own(Box::new(WindowInParts::new(gpu, self, input)))),
            (Some(_), Some(nodes)) => Ok(InParts::Nodes(nodes.clone())),
            (Some(cause), None) if self.distinct_on().is_some() => {
                Err(cause.declined_if_out_of_room("the input of DISTINCT ON is too large"))
            }
            (Some(cause), None) => Err(cause),
        }
    }

    fn streams(&self) -> bool {
        self.has_sorted_input
    }

    fn admit(&self, options: &GpuSortOptions, request: &TableRequest, input: &mut HostInput) -> ExecResult<()> {
        if self.distinct_on().is_none() || options.is_forced() {
            return Ok(());
        }
        if has_few_groups(request, self.partition_keys(), &input.buffered.groups).unwrap_or(true) {
            return Err(ExecError::Declined("a hash aggregate is as fast for so few groups".into()));
        }
        if !input.is_in_memory() {
            let reason = "a hash aggregate needs less memory for so large an input";
            input.memory_cap = Some((MAX_MEMORY_FOR_AGGREGATE, reason));
        }
        Ok(())
    }
}

/// Whether the stock nodes evaluate their last expressions in several partitions, and then merge those.
fn ends_in_merge(stock: &StockNodes) -> bool {
    let computes = |projection: &ProjectionExec| projection.expr().iter().any(|column| !column.expr.is::<Column>());
    let mut downwards = stock.as_slice().iter().rev();
    let last = downwards.find(|node| node.is::<FilterExec>() || node.downcast_ref().is_some_and(computes));
    last.is_some_and(|node| node.output_partitioning().partition_count() > stock.partition_count())
}
