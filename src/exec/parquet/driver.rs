//! Runs one write.
//!
//! ```text
//!   sorted on the device ──► pages from the device ──(no room, or declined)──► the sort's batches ──┐
//!            │                         └──(a GPU fault)──► the stock sort's batches ────────────────┤
//!            └──(on the CPU, or in parts)───────────────────────────────────────────────────────────┴──► pages from the host
//! ```
//!
//! An attempt that gives up discards its files, and the next starts with the first row.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::parquet::ParquetSink;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortRequirement;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::check_not_null_constraints;
use futures::StreamExt;

use super::backpressure::WriterMemory;
use super::file_sizes::FileSizes;
use super::format::Format;
use super::names::Names;
use super::output::{Output, WriteMetrics};
use super::{from_batches, from_device};
use crate::exec::error::ExecError;
use crate::exec::publish::{JobId, Staging, Target};
use crate::exec::sort::{GpuSortExec, Sorted, SortedOnDevice};

/// The rows to write: one partition of a plan, whose first columns are the sink's.
pub struct Rows {
    pub plan: Arc<dyn ExecutionPlan>,
    pub partition: usize,
    pub job: Option<JobId>,
    /// Set if these rows are one of many key ranges of the job. It writes one file to each folder.
    pub range: Option<usize>,
}

/// The number of rows, and their files, which are whole but not published.
pub type Written = (usize, Staging);

/// The columns that the table forbids to be null, and `input` does not. Partition values have checks of their own.
pub fn columns_to_check(config: &FileSinkConfig, input: &Schema) -> Vec<usize> {
    let is_partition = |name: &String| config.table_partition_cols.iter().any(|(partition, _)| partition == name);
    let wanted = config.output_schema().fields().iter().enumerate();
    let unchecked = wanted.filter(|(index, field)| !field.is_nullable() && input.field(*index).is_nullable());
    unchecked.filter(|(_, field)| !is_partition(field.name())).map(|(index, _)| index).collect()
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

    pub async fn run(self) -> Result<Written> {
        let sorted = match self.input.plan.downcast_ref::<GpuSortExec>() {
            Some(sort) => sort.sort_for_device(self.input.partition, Arc::clone(&self.context)).await?,
            None => Sorted::Batches(self.input.plan.execute(self.input.partition, Arc::clone(&self.context))?),
        };
        match sorted {
            Sorted::OnDevice(sorted) => self.write_from_device(*sorted).await,
            Sorted::Batches(batches) => self.write_batches(batches).await,
        }
    }

    async fn write_from_device(&self, sorted: SortedOnDevice) -> Result<Written> {
        let rows = sorted.rows();
        let unchecked = columns_to_check(self.config, &self.input.plan.schema());
        if !unchecked.iter().all(|&column| rows.order.table().is_known_to_be_valid(rows.columns[column])) {
            return self.write_batches(sorted.into_batches()).await;
        }
        let (mut output, staging) = self.output()?;
        let outcome = from_device::write(&mut output, &rows, self.file_sizes(Some(rows.order.rows()))).await;
        drop(output);
        let batches = match outcome.map_err(|cause| cause.declined_if_out_of_room("the pages are too large")) {
            Ok(rows) => {
                sorted.finish();
                return Ok((rows, staging));
            }
            Err(ExecError::Query(error)) => Err(error),
            Err(ExecError::Declined(reason)) => {
                log::debug!("the device does not encode this write: {reason}");
                Ok(sorted.into_batches())
            }
            Err(fault) => sorted.fall_back(fault),
        };
        if batches.is_ok() {
            staging.discard().await
        } else {
            staging.abandon().await
        }
        self.write_batches(batches?).await
    }

    async fn write_batches(&self, batches: SendableRecordBatchStream) -> Result<Written> {
        let unchecked = columns_to_check(self.config, &self.input.plan.schema());
        let checked = batches.map(move |batch| check_not_null_constraints(batch?, &unchecked)).boxed();
        let file_sizes = || self.file_sizes(self.input.plan.downcast_ref().map(GpuSortExec::rows_to_return));
        let (mut output, staging) = self.output()?;
        let outcome = from_batches::write(&mut output, checked, self.order, file_sizes, &self.context).await;
        drop(output);
        match outcome {
            Ok(rows) => Ok((rows, staging)),
            Err(error) => {
                staging.abandon().await;
                Err(error)
            }
        }
    }

    fn output(&self) -> Result<(Output, Staging)> {
        let target = Target::new(self.config, self.input.job, self.context.runtime_env())?;
        let staging = match self.input.range {
            #[cfg(feature = "ballista")]
            Some(_) => Staging::shared(target),
            _ => Staging::new(target),
        };
        let output = Output::new(
            &staging,
            Names::new(self.config, self.input.range)?,
            Arc::clone(&self.format),
            Arc::clone(&self.memory),
            self.metrics.clone(),
            &self.context,
        );
        Ok((output, staging))
    }

    fn file_sizes(&self, rows: Option<usize>) -> FileSizes {
        match Target::is_single_file(self.config) || self.input.range.is_some() {
            true => FileSizes::ONE_FILE,
            false => FileSizes::new(&self.context.session_config().options().execution, rows),
        }
    }
}
