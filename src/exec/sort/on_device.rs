//! A sort whose consumer works on the device too, and so wants the order and no batches.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;

use super::driver::{GpuSort, Started, start};
use super::projection::picked_columns;
use super::stock::StockSort;
use crate::exec::batches::Batches;
use crate::exec::error::ExecError;
use crate::exec::execution::Execution;
use crate::exec::gpu::GpuExecution;
use crate::exec::memory::CloseOnDrop;
use crate::table::{RowOrder, SortKey};

pub enum Sorted {
    OnDevice(Box<SortedOnDevice>),
    /// The sort has run on the CPU or in parts, or its output has computed columns.
    Batches(SendableRecordBatchStream),
}

/// The sort still has its input, so the consumer may give up at any time and start again from batches.
pub struct SortedOnDevice {
    sort: GpuSort,
    output: SortOutput,
    order: Arc<RowOrder>,
    columns: Vec<usize>,
}

/// What the consumer works from.
pub struct DeviceRows<'a> {
    pub gpu: &'a GpuExecution,
    pub order: &'a Arc<RowOrder>,
    pub keys: &'a [SortKey],
    pub has_limit: bool,
    /// The table's columns. Those that are not in use are placeholders.
    pub schema: &'a SchemaRef,
    /// For each column of the sort's output, that of the table.
    pub columns: &'a [usize],
    /// An average over the input.
    pub bytes_per_row: usize,
    /// The chunks of a download that the memory pool has been charged for.
    pub chunks_in_flight: usize,
}

/// Makes the stream that `execute` would have returned.
struct SortOutput {
    execution: Arc<Execution>,
    schema: SchemaRef,
    close: Arc<CloseOnDrop>,
}

impl SortOutput {
    fn of(self, batches: Batches) -> SendableRecordBatchStream {
        self.execution.record(self.schema, batches, self.close)
    }
}

/// Reads all input. With a `reason_for_cpu`, the stock nodes run at once.
pub async fn sort(execution: Arc<Execution>, stock: StockSort, reason_for_cpu: Option<String>) -> Result<Sorted> {
    let (schema, columns) =
        (stock.nodes.top().schema(), picked_columns(&stock.input().schema(), stock.all_projections()));
    let close = Arc::new(CloseOnDrop(Arc::clone(&execution.account)));
    let output = SortOutput { execution: Arc::clone(&execution), schema, close };
    let mut sort = match start(execution, stock, reason_for_cpu)?.await? {
        Started::OnCpu(batches) => return Ok(Sorted::Batches(output.of(batches))),
        Started::OnGpu(sort) => *sort,
    };
    let batches = match (sort.sort_all().await, sort.in_core().map(|sort| Arc::clone(sort.order())), columns) {
        (Ok(()), Some(order), Some(columns)) => {
            return Ok(Sorted::OnDevice(Box::new(SortedOnDevice { sort, output, order, columns })));
        }
        (Ok(()), ..) => sort.into_batches(),
        (Err(cause), ..) => sort.fall_back(cause)?,
    };
    Ok(Sorted::Batches(output.of(batches)))
}

impl SortedOnDevice {
    pub fn rows(&self) -> DeviceRows<'_> {
        let (GpuSort { gpu, plan, .. }, size) = (&self.sort, self.sort.input_size());
        DeviceRows {
            gpu,
            order: &self.order,
            keys: &plan.keys.columns,
            has_limit: plan.limit().is_some(),
            schema: plan.payload(),
            columns: &self.columns,
            bytes_per_row: size.bytes.div_ceil(size.rows.max(1)),
            chunks_in_flight: self.sort.in_core().map_or(1, |sort| sort.in_flight),
        }
    }

    /// The consumer has done its work.
    pub fn finish(mut self) {
        let metrics = &self.sort.gpu.metrics;
        metrics.gpu_rows.add(self.sort.rows_read());
        metrics.baseline.record_output(self.order.rows());
        metrics.baseline.done();
        drop(self.sort.buffered.free_groups());
    }

    /// All rows, from the device.
    pub fn into_batches(self) -> SendableRecordBatchStream {
        self.output.of(self.sort.into_batches())
    }

    /// All rows, from the stock nodes, unless `cause` has to end the query.
    pub fn fall_back(self, cause: ExecError) -> Result<SendableRecordBatchStream> {
        Ok(self.output.of(self.sort.fall_back(cause)?))
    }
}
