//! The plan node.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::physical_plan::parquet::ParquetSink;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::object_store::DefaultObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, MultipartUpload};
use datafusion::physical_plan::execution_plan::check_not_null_constraints;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties};
use futures::StreamExt;

use super::arrow_format::ArrowSink;
use super::nan_footers::NanFields;
use super::partition_columns::{escape_second_equals, with_folder_names};
use crate::exec::parquet::{PartitionColumns, columns_to_check, is_encrypted};
use crate::exec::publish::{CreateFile, JobId, Staging, Target, WritingStore};
use crate::exec::runtime::copy_of;
use crate::exec::runtime::row_count;
use crate::exec::stock::plans_as_stock;
use crate::options::GpuSortOptions;

type Plan = Arc<dyn ExecutionPlan>;

/// It is planned and shown as the stock node.
#[derive(Debug)]
pub struct StagedSinkExec {
    /// Invariant: a `DataSinkExec` whose sink writes files.
    stock: Plan,
    job: Option<JobId>,
    /// Whether a downcast finds the stock node, so that a program can read `ParquetSink::written`.
    /// `datafusion-proto` would then send that node alone, so the program has to ask for it.
    shows_stock: bool,
}

impl StagedSinkExec {
    /// Any other node than a stock sink of files is returned as it is. So is one whose input has no end, and would never be published.
    pub fn around(node: Plan, options: &GpuSortOptions, job: Option<JobId>) -> Plan {
        let Some((sink, _)) = parts_of(&node) else { return node };
        if Self::downcast(&node).is_some() || sink.input().boundedness().is_unbounded() {
            return node;
        }
        let shows_stock = !options.parquet_writer && sink.sink().is::<ParquetSink>() && !has_keys(sink);
        Arc::new(Self { stock: node, job, shows_stock })
    }

    /// The plan's own `downcast_ref` may find the stock node.
    pub fn downcast(node: &Plan) -> Option<&Self> {
        (node.as_ref() as &dyn Any).downcast_ref()
    }

    pub fn stock_plan(&self) -> &Plan {
        &self.stock
    }

    fn with_stock(&self, stock: Plan) -> Self {
        Self { stock, ..*self }
    }
}

fn parts_of(node: &Plan) -> Option<(&DataSinkExec, &FileSinkConfig)> {
    let node = node.downcast_ref::<DataSinkExec>()?;
    let configs = [
        node.sink().downcast_ref().map(ParquetSink::config),
        node.sink().downcast_ref().map(CsvSink::config),
        node.sink().downcast_ref().map(JsonSink::config),
        node.sink().downcast_ref().map(|ArrowSink { config, .. }| config),
    ];
    Some((node, configs.into_iter().flatten().next()?))
}

fn has_keys(node: &DataSinkExec) -> bool {
    node.sink().downcast_ref::<ParquetSink>().is_some_and(|sink| is_encrypted(sink.parquet_options()))
}

async fn write(stock: Plan, job: Option<JobId>, context: Arc<TaskContext>) -> Result<usize> {
    let (node, config) =
        parts_of(&stock).ok_or_else(|| internal_datafusion_err!("{} writes no files", stock.name()))?;
    let staging = Staging::new(Target::new(config, job, context.runtime_env())?);
    // The footer of an encrypted file cannot be changed. The planner has switched its floats' statistics off.
    let has_bounds = node.sink().is::<ParquetSink>() && !has_keys(node);
    let nan_fields = NanFields::new(config.output_schema()).filter(|_| has_bounds);
    let files = Arc::new(CorrectedFiles {
        staged: staging.files(),
        folder: config.table_paths[0].prefix().clone(),
        nan_fields: nan_fields.clone(),
    });

    let unchecked = columns_to_check(config, &node.input().schema());
    let partitions = PartitionColumns::of(config)?;
    let keeps_partitions = config.keep_partition_by_columns;
    let batches = node.input().execute(0, Arc::clone(&context))?.map(move |batch| {
        let batch = check_not_null_constraints(batch?, &unchecked)?;
        nan_fields.iter().for_each(|fields| fields.notice(&batch));
        with_folder_names(batch, &partitions, keeps_partitions)
    });
    let batches = Box::pin(RecordBatchStreamAdapter::new(Arc::clone(node.sink().schema()), batches));

    // Only the sink gets this context, so the input can still read from the real store.
    let mut runtime = RuntimeEnv::clone(&context.runtime_env());
    runtime.object_store_registry = Arc::new(DefaultObjectStoreRegistry::new());
    runtime.register_object_store(config.object_store_url.as_ref(), Arc::new(WritingStore(files)));
    match node.sink().write_all(batches, &Arc::new(copy_of(&context).with_runtime(Arc::new(runtime)))).await {
        Ok(rows) => staging.publish().await.map(|()| rows as usize),
        Err(error) => {
            staging.abandon().await;
            Err(error)
        }
    }
}

#[derive(Debug)]
struct CorrectedFiles {
    staged: Arc<dyn CreateFile>,
    folder: Path,
    nan_fields: Option<Arc<NanFields>>,
}

#[async_trait]
impl CreateFile for CorrectedFiles {
    async fn create(&self, path: &Path) -> object_store::Result<Box<dyn MultipartUpload>> {
        let file = self.staged.create(&escape_second_equals(path, &self.folder)?).await?;
        Ok(match &self.nan_fields {
            Some(fields) => fields.correct(file),
            None => file,
        })
    }
}

impl DisplayAs for StagedSinkExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)
    }
}

impl ExecutionPlan for StagedSinkExec {
    plans_as_stock!();

    fn name(&self) -> &str {
        self.stock.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        self.shows_stock.then(|| self.stock.as_ref())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if partition != 0 {
            return self.stock.execute(partition, context);
        }
        Ok(row_count(self.schema(), write(Arc::clone(&self.stock), self.job, context)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.stock.metrics()
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        if parts_of(&self.stock).is_some_and(|(node, _)| has_keys(node)) {
            return datafusion::common::not_impl_err!(
                "a plan that is sent would lose its format.crypto options, and write plaintext"
            );
        }
        crate::exec::stock::Marker::encode(self.with_stock(Arc::clone(&self.stock)), &self.stock, context)
    }
}
