//! The plan node of every step.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, internal_err};
use datafusion::datasource::physical_plan::FileSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, OrderingRequirements, Partitioning, PhysicalExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, PlanProperties, collect,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::parcels::{PARCELS, PARCELS_PER_BATCH, by_tag};
use super::receive::Senders;
use super::route::route;
use super::sample::{SAMPLES, sample};
use super::splitters::Splitters;
use super::step::{RangeSort, Step};
use super::write::{COUNT, REPORT, read_reports, report};
use crate::exec::{GpuParquetSinkExec, JobId, Rows, Staging, Target, batches_of, copy_of, row_count};
use crate::table::compact_views;

type Plan = Arc<dyn ExecutionPlan>;

/// It declares no order of its own, so that neither DataFusion nor Ballista merges the ranges.
#[derive(Debug)]
pub struct RangeExec {
    step: Step,
    sort: Arc<RangeSort>,
    /// The rows come last. `Route` has the samples before them.
    children: Vec<Plan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// For `Route`, whose partitions all need them. A failure is kept too, since the samples can be read only once.
    splitters: Arc<OnceCell<Result<Arc<Splitters>, Arc<DataFusionError>>>>,
    /// For `Receive`, by partition.
    senders: Vec<Arc<Mutex<Senders>>>,
    /// For `Write`, by partition. A task has only some of the ranges.
    ranges: Vec<usize>,
}

impl RangeExec {
    pub fn plan(step: Step, sort: &Arc<RangeSort>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(step, sort, children)?))
    }

    fn new(step: Step, sort: &Arc<RangeSort>, children: Vec<Plan>) -> Result<Self> {
        let Some(rows) = children.last().filter(|_| children.len() == 1 + usize::from(step == Step::Route)) else {
            return internal_err!("{step:?} cannot have {} children", children.len());
        };
        let partitions = if step == Step::Count { 1 } else { rows.output_partitioning().partition_count() };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(output_schema(step, sort, &rows.schema())?),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Ok(Self {
            step,
            sort: Arc::clone(sort),
            children,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
            splitters: Arc::default(),
            senders: (0..partitions).map(|_| Arc::default()).collect(),
            ranges: Vec::new(),
        })
    }

    /// `None` unless `node` writes, and so needs to know which `ranges` its partitions are.
    pub fn for_task(node: &dyn ExecutionPlan, ranges: &[usize]) -> Option<Result<Plan>> {
        let Self { step, sort, children, .. } = node.downcast_ref::<Self>().filter(|node| node.step == Step::Write)?;
        Some(
            Self::new(*step, sort, children.clone())
                .map(|node| Arc::new(Self { ranges: ranges.to_vec(), ..node }) as _),
        )
    }

    pub fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        self.sort.encode(self.step, out)
    }

    /// `None` if the bytes are another node's.
    pub fn decode(bytes: &[u8], children: &[Plan], context: &TaskContext) -> Option<Result<Plan>> {
        Some(
            RangeSort::decode(bytes, context)?
                .and_then(|(step, sort)| Self::plan(step, &Arc::new(sort), children.to_vec())),
        )
    }

    fn rows(&self) -> &Plan {
        &self.children[self.children.len() - 1]
    }

    /// Those of the `Receive` below. If all ranges have turned out to be empty, Ballista may have left none.
    fn senders(&self, partition: usize) -> Arc<Mutex<Senders>> {
        let mut below = std::iter::successors(Some(self.rows()), |node| node.children().first().copied());
        let receive = below.find_map(|node| node.downcast_ref::<Self>());
        receive.and_then(|receive| receive.senders.get(partition).cloned()).unwrap_or_default()
    }

    fn batches(&self, partition: usize, context: Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (sort, rows) = (Arc::clone(&self.sort), Arc::clone(self.rows()));
        Ok(match self.step {
            Step::Sample => stream::once(sample(sort, rows.execute(partition, context)?)).boxed(),
            Step::Route => {
                let (splitters, samples) = (Arc::clone(&self.splitters), Arc::clone(&self.children[0]));
                let routed = async move {
                    let cut = |samples: Vec<_>| Arc::new(Splitters::new(&samples, sort.ranges));
                    let read = || collect(samples, Arc::clone(&context)).map_ok(cut).map_err(Arc::new);
                    let splitters = splitters.get_or_init(read).await.clone().map_err(DataFusionError::Shared)?;
                    route(sort, splitters, rows.execute(partition, Arc::clone(&context))?, &context)
                };
                routed.try_flatten_stream().boxed()
            }
            Step::Receive => {
                let config = context.session_config().clone().with_batch_size(PARCELS_PER_BATCH);
                let parcels = rows.execute(partition, Arc::new(copy_of(&context).with_session_config(config)))?;
                let senders = Arc::clone(&self.senders[partition]);
                let received = parcels.map(move |parcels| senders.lock().receive(&parcels?, &sort.schema));
                received.map_ok(batches_of).try_flatten().boxed()
            }
            Step::Return => {
                let schema = self.schema();
                rows.execute(partition, context)?.map(move |batch| to_return(&batch?, &schema)).boxed()
            }
            Step::Write => {
                let range = self.ranges.get(partition).copied().zip(sort.sink.clone());
                let (range, sink) = range
                    .ok_or_else(|| internal_datafusion_err!("only an executor of the plugin can write a range"))?;
                let senders = self.senders(partition);
                let rows = Rows { plan: rows, partition, job: Some(JobId(sort.write_id)), range: Some(range) };
                let written = GpuParquetSinkExec::write(sink, rows, &self.metrics, context);
                let reported = written
                    .and_then(async move |(rows, files)| report(rows, senders.lock().digest(), files.hand_over()?));
                stream::once(reported).boxed()
            }
            Step::Count => {
                row_count(self.schema(), publish(sort, rows.execute(0, Arc::clone(&context))?, context)).boxed()
            }
        })
    }
}

/// Returns the number of rows.
async fn publish(sort: Arc<RangeSort>, reports: SendableRecordBatchStream, context: Arc<TaskContext>) -> Result<usize> {
    let Some((_, sink)) = sort.sink.as_deref().and_then(GpuParquetSinkExec::parts_of) else {
        return internal_err!("the ranges were written without a sink");
    };
    // If the reports cannot be fetched, Ballista writes their ranges again. The others' files must then stay.
    let reports: Vec<_> = reports.try_collect().await?;
    let staging = Staging::shared(Target::new(sink.config(), Some(JobId(sort.write_id)), context.runtime_env())?);
    let (rows, files) = read_reports(&reports)?;
    staging.publish_with(files).await.map(|()| rows)
}

/// Ballista stores each batch with all the buffers of its views. After a sort on the CPU, those hold the whole range.
fn to_return(sorted: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = sorted.columns()[..schema.fields().len()].iter().cloned().map(compact_views);
    let options = RecordBatchOptions::new().with_row_count(Some(sorted.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect(), &options)?)
}

fn output_schema(step: Step, sort: &RangeSort, rows: &Schema) -> Result<SchemaRef> {
    Ok(match step {
        Step::Sample => Arc::clone(&SAMPLES),
        Step::Route => Arc::clone(&PARCELS),
        Step::Receive => Arc::clone(&sort.schema),
        Step::Return => Arc::new(rows.project(&Vec::from_iter(0..sort.columns))?),
        Step::Write => Arc::clone(&REPORT),
        Step::Count => Arc::clone(&COUNT),
    })
}

impl DisplayAs for RangeExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: ranges={}", self.name(), self.sort.ranges)
    }
}

impl ExecutionPlan for RangeExec {
    fn name(&self) -> &str {
        match self.step {
            Step::Sample => "RangeSampleExec",
            Step::Route => "RangeRouteExec",
            Step::Receive => "RangeReceiveExec",
            Step::Return => "RangeReturnExec",
            Step::Write => "RangeWriteExec",
            Step::Count => "RangeCountExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.children.iter().collect()
    }

    // Ballista optimizes the plan again after each stage, and keeps only the shuffles and the sort that a node requires.
    fn required_input_distribution(&self) -> Vec<Distribution> {
        match self.step {
            Step::Route => vec![Distribution::SinglePartition, Distribution::UnspecifiedDistribution],
            // Ballista puts this in place of an empty shuffle. To shuffle it would start that over, for ever.
            Step::Receive if self.rows().is::<EmptyExec>() => vec![Distribution::UnspecifiedDistribution],
            Step::Receive => vec![Distribution::KeyPartitioned(by_tag())],
            Step::Count => vec![Distribution::SinglePartition],
            Step::Sample | Step::Return | Step::Write => vec![Distribution::UnspecifiedDistribution],
        }
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        match self.step {
            Step::Return | Step::Write => {
                vec![LexOrdering::new(self.sort.ordering(&self.rows().schema())).map(Into::into)]
            }
            _ => vec![None; self.children.len()],
        }
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        match self.step {
            Step::Route => vec![false, true],
            step => vec![matches!(step, Step::Sample | Step::Receive)],
        }
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { ranges: self.ranges.clone(), ..Self::new(self.step, &self.sort, children)? }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut batches, baseline) =
            (self.batches(partition, context)?, BaselineMetrics::new(&self.metrics, partition));
        let recorded = stream::poll_fn(move |cx| baseline.record_poll(batches.poll_next_unpin(cx)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), recorded)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
