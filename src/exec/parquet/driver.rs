//! Runs one write.
//!
//! ```text
//!   sorted on the device ──► pages from the device ──(no room, or declined)──► the sort's batches ──┐
//!            │                         └──(a GPU fault)──► the stock sort's batches ────────────────┤
//!            └──(on the CPU, or in parts)───────────────────────────────────────────────────────────┴──► pages from the host
//! ```
//!
//! An attempt that gives up takes its files back, and the next starts with the first row.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::physical_plan::parquet::ParquetSink;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortRequirement;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::check_not_null_constraints;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

use super::backpressure::WriterMemory;
use super::file_sizes::FileSizes;
use super::format::Format;
use super::names::{Names, RangeFiles};
use super::output::{Output, WriteMetrics};
use super::{from_batches, from_device};
use crate::exec::error::ExecError;
use crate::exec::sort::{GpuSortExec, Sorted, SortedOnDevice};

/// The rows to write: one partition of a plan, whose first columns are the sink's.
pub struct Rows {
    pub plan: Arc<dyn ExecutionPlan>,
    pub partition: usize,
    pub of_range: Option<RangeFiles>,
}

pub struct Write<'a> {
    input: Rows,
    config: &'a FileSinkConfig,
    /// Empty if the keys are not among the columns.
    order: &'a [PhysicalSortRequirement],
    format: Arc<Format>,
    memory: Arc<WriterMemory>,
    metrics: WriteMetrics,
    context: Arc<TaskContext>,
}

impl<'a> Write<'a> {
    pub fn new(
        name: &str,
        (node, sink): (&'a DataSinkExec, &'a ParquetSink),
        input: Rows,
        metrics: WriteMetrics,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let order = node.sort_order().as_deref().unwrap_or_default();
        let (format, memory) = (Arc::new(Format::new(sink, order)?), WriterMemory::new(context.memory_pool(), name));
        Ok(Self { input, config: sink.config(), order, format, memory, metrics, context })
    }

    /// Returns the number of rows.
    pub async fn run(self) -> Result<usize> {
        let sorted = match self.input.plan.downcast_ref::<GpuSortExec>() {
            Some(sort) => sort.sort_for_device(self.input.partition, Arc::clone(&self.context)).await?,
            None => Sorted::Batches(self.input.plan.execute(self.input.partition, Arc::clone(&self.context))?),
        };
        match sorted {
            Sorted::OnDevice(sorted) => self.write_from_device(*sorted).await,
            Sorted::Batches(batches) => self.write_batches(batches).await,
        }
    }

    async fn write_from_device(&self, sorted: SortedOnDevice) -> Result<usize> {
        let rows = sorted.rows();
        if !self.unchecked_columns().iter().all(|&column| rows.order.table().is_known_to_be_valid(rows.columns[column]))
        {
            return self.write_batches(sorted.into_batches()).await;
        }
        let mut output = self.output()?;
        let sizes = self.file_sizes(&output)(Some(rows.order.rows()));
        let cause = match from_device::write(&mut output, &rows, sizes).await {
            Ok(rows) => {
                sorted.finish();
                return Ok(rows);
            }
            Err(cause) => cause.declined_if_out_of_room("the pages are too large"),
        };
        let taken_back = output.take_back().await;
        let batches = match cause {
            ExecError::Query(error) => return Err(error),
            ExecError::Declined(reason) => {
                log::debug!("the device does not encode this write: {reason}");
                sorted.into_batches()
            }
            fault => sorted.fall_back(fault)?,
        };
        // Files that are left would hold some rows twice.
        taken_back?;
        drop(output);
        self.write_batches(batches).await
    }

    fn output(&self) -> Result<Output> {
        Output::new(
            self.config,
            Names::new(self.config, self.input.of_range)?,
            Arc::clone(&self.format),
            Arc::clone(&self.memory),
            self.metrics.clone(),
            &self.context,
        )
    }

    fn file_sizes(&self, output: &Output) -> impl Fn(Option<usize>) -> FileSizes + use<'_> {
        let (is_one_file, options) = (
            output.names.is_single_file || output.names.range.is_some(),
            &self.context.session_config().options().execution,
        );
        move |rows| if is_one_file { FileSizes::ONE_FILE } else { FileSizes::new(options, rows) }
    }

    /// The columns that the table forbids to be null, and the input does not.
    fn unchecked_columns(&self) -> Vec<usize> {
        let (wanted, given) = (self.config.output_schema().fields(), self.input.plan.schema());
        (0..wanted.len()).filter(|&column| !wanted[column].is_nullable() && given.field(column).is_nullable()).collect()
    }

    async fn write_batches(&self, batches: SendableRecordBatchStream) -> Result<usize> {
        let (mut output, unchecked, schema) = (self.output()?, self.unchecked_columns(), batches.schema());
        let checked = batches.map(move |batch| check_not_null_constraints(batch?, &unchecked));
        let (checked, file_sizes) =
            (Box::pin(RecordBatchStreamAdapter::new(schema, checked)), self.file_sizes(&output));
        let file_sizes = || file_sizes(self.input.plan.downcast_ref().map(GpuSortExec::rows_to_return));
        let written = from_batches::write(&mut output, checked, self.order, file_sizes).await;
        if written.is_err()
            && let Err(error) = output.take_back().await
        {
            log::warn!("a failed write has left whole files behind: {error}");
        }
        written
    }
}
