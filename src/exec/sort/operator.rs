//! The sort as an operator: it orders the table by its keys, and adds no column.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_plan::ExecutionPlan;

use super::cost::SortWorkload;
use super::external::SortInParts;
use super::projection::{columns_in_use, projector};
use super::stock::StockSort;
use crate::device::Stream;
use crate::exec::cost::Workload;
use crate::exec::download::{Output, Step};
use crate::exec::driver::{InParts, Operator};
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::source::{HostInput, Limit, TableRequest, View};
use crate::exec::stock::StockNodes;
use crate::options::GpuSortOptions;
use crate::table::{DeviceTable, RowOrder, TableResult, with_placeholders};

impl Operator for StockSort {
    fn stock(&self) -> &StockNodes {
        &self.nodes
    }

    fn mixes_partitions(&self) -> bool {
        self.has_merge
    }

    /// Its payload is the columns that the projections read.
    fn request(&self) -> Result<TableRequest> {
        let input = self.input().schema();
        let payload = match columns_in_use(self.all_projections()).first() {
            Some(is_used) => with_placeholders(&input, |column| is_used[column]),
            None => Arc::clone(&input),
        };
        let limit = self.fetch.map(|rows| Limit {
            rows,
            first_key: self.keys()[0].clone(),
            // One partition's cutoff is not another's.
            scan_filter: self.sort.dynamic_expressions_produced().pop().filter(|_| self.nodes.partition_count() == 1),
        });
        Ok(TableRequest { limit, only_reorders: true, ..TableRequest::sortable_by(input, payload, self.keys())? })
    }

    fn workload(&self) -> Box<dyn Workload> {
        Box::new(SortWorkload::of(self))
    }

    fn run(&self, stream: &Stream, table: &Arc<DeviceTable>, request: &TableRequest) -> TableResult<RowOrder> {
        RowOrder::new(stream, table, &request.keys, self.fetch, &[])
    }

    fn output(self: Arc<Self>, request: &TableRequest) -> Result<Output> {
        let in_use = columns_in_use(self.all_projections());
        let below_merge = self.projections.iter().enumerate().map(|(index, it)| projector(it, in_use.get(index + 1)));
        let on_top = self.final_projection.iter().map(|projection| projector(projection, None));
        Ok(Output {
            columns: Arc::clone(&request.payload),
            in_parallel: step_of(below_merge.collect::<Result<_>>()?),
            on_demand: step_of(on_top.collect::<Result<_>>()?),
            fetch: None,
        })
    }

    fn view(&self) -> Option<View> {
        let mut view = View::of_all(&self.input().schema());
        self.all_projections().try_for_each(|projection| view.project(projection)).ok()?;
        Some(view)
    }

    fn in_parts(
        self: Arc<Self>,
        gpu: &GpuExecution,
        request: &Arc<TableRequest>,
        input: &mut HostInput,
        cause: Option<ExecError>,
    ) -> ExecResult<InParts> {
        let output = Arc::clone(&self).output(request)?;
        Ok(InParts::Own(Box::new(SortInParts::take_over(gpu, self, request, output, input, cause)?)))
    }

    /// The planner has asked too, but a later rule may have changed the input or the limit.
    fn reason_for_cpu(&self, options: &GpuSortOptions) -> Result<Option<&'static str>> {
        self.reason_to_run_itself(options)
    }
}

fn step_of(projectors: Vec<Projector>) -> Option<Step> {
    if projectors.is_empty() {
        return None;
    }
    Some(Arc::new(move |batch| projectors.iter().try_fold(batch, |batch, projector| projector.project_batch(&batch))))
}
