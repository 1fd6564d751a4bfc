//! Runs one write.
//!
//! ```text
//!   a result on the device ──► pages from the device ──(no room, or declined)──► the result's batches ──┐
//!   any other input                  └──(a GPU fault)──► the stock nodes' batches ──────────────────────┤
//!          └────────────────────────────────────────────────────────────────────────────────────────────┴──► pages from the host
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
use datafusion::physical_expr::{PhysicalSortExpr, PhysicalSortRequirement};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::check_not_null_constraints;
use futures::StreamExt;

use super::backpressure::WriterMemory;
use super::file_sizes::FileSizes;
use super::format::Format;
use super::names::Names;
use super::output::{Output, WriteMetrics};
use super::partition_values::PartitionColumns;
use super::{from_batches, from_device};
use crate::exec::execution::{ExecError, ExecResult};
use crate::exec::publish::{JobId, Staging, Target};
use crate::exec::source::{Inquiry, Shortcut, TableRequest, Upstream, View};
use crate::table::with_placeholders;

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
        let format = Arc::new(Format::new(sink, order)?);
        let memory = WriterMemory::new(context.memory_pool(), name);
        Ok(Self { input, config: sink.config(), order, format, memory, metrics, context })
    }

    pub async fn run(self) -> Result<Written> {
        let Rows { plan, partition, .. } = &self.input;
        let mut plan = Arc::clone(plan);
        if let Some(mut upstream) = Upstream::start(&plan, &(*partition..partition + 1), &self.context)? {
            let fault = match self.write_from_device(&mut upstream).await {
                Ok(written) => return upstream.finish().await.map(|()| written),
                Err(ExecError::Query(error)) => return Err(error),
                Err(ExecError::Declined(reason)) => {
                    log::debug!("the device does not encode this write: {reason}");
                    None
                }
                Err(fault) => Some(fault),
            };
            plan = Box::new(upstream).into_plan(fault)?;
        }
        self.write_batches(plan.execute(*partition, Arc::clone(&self.context))?).await
    }

    /// The sink's columns, and the keys by which files are cut.
    fn request(&self) -> Result<TableRequest> {
        let input = self.input.plan.schema();
        let columns = View::of_all(&input).outputs;
        let partitions = PartitionColumns::of(self.config)?.columns;
        let keys: Vec<_> = if !partitions.is_empty() {
            partitions.iter().map(|(_, column)| PhysicalSortExpr::new_default(Arc::clone(&columns[*column]))).collect()
        } else if self.is_one_file() {
            Vec::new()
        } else {
            self.order.iter().cloned().map(PhysicalSortExpr::from).collect()
        };
        let payload = with_placeholders(&input, |column| column < self.config.output_schema().fields().len());
        TableRequest::sortable_by(input, payload, &keys)
    }

    async fn write_from_device(&self, upstream: &mut Upstream) -> ExecResult<Written> {
        let too_large = |cause: ExecError| cause.declined_if_out_of_room("the pages are too large");
        let all = upstream.produce().await?;
        from_device::check_it_pays(&self.format, &self.memory, &all)?;
        let rows = upstream.in_order(&self.request()?).await.map_err(too_large)?;
        let unchecked = columns_to_check(self.config, &self.input.plan.schema());
        let is_valid = |column: usize| rows.order.table().is_known_to_be_valid(column);
        if !unchecked.iter().all(|&column| rows.columns[column].is_some_and(is_valid)) {
            return Err(ExecError::Declined("a column must be checked for nulls".into()));
        }

        let (mut output, staging) = self.output()?;
        let outcome = from_device::write(&mut output, &rows, self.file_sizes(Some(rows.order.rows()))).await;
        drop(output);
        match outcome {
            Ok(rows) => Ok((rows, staging)),
            Err(ExecError::Query(error)) => {
                staging.abandon().await;
                Err(error.into())
            }
            Err(cause) => {
                staging.discard().await;
                Err(too_large(cause))
            }
        }
    }

    async fn write_batches(&self, batches: SendableRecordBatchStream) -> Result<Written> {
        let unchecked = columns_to_check(self.config, &self.input.plan.schema());
        let checked = batches.map(move |batch| check_not_null_constraints(batch?, &unchecked)).boxed();
        let producer = Inquiry::ask(View::split(&self.input.plan).0);
        let file_sizes = || self.file_sizes(producer.as_ref().and_then(|producer| producer.rows_to_return()));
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

    /// In each folder.
    fn is_one_file(&self) -> bool {
        Target::is_single_file(self.config) || self.input.range.is_some()
    }

    fn file_sizes(&self, rows: Option<usize>) -> FileSizes {
        match self.is_one_file() {
            true => FileSizes::ONE_FILE,
            false => FileSizes::new(&self.context.session_config().options().execution, rows),
        }
    }
}
