//! Runs a chain that sorts for itself.
//!
//! ```text
//!   read until the GPU pays ──► upload, compute ──► output
//!            │                     │      └─(no room)──► the stock chain, with GPU sorts and windows in parts
//!            └─────────────────────┴───────────────────► the stock chain
//! ```
//!
//! A step that gives up hands on all rows. Once the first chunk has come down, a fault is an error.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::cost::{WindowWorkload, has_few_groups};
use super::plan::WindowPlan;
use crate::device::Workspace;
use crate::exec::batches::{Batches, batches_of, first_rows};
use crate::exec::error::{ExecError, ExecResult, caller_error};
use crate::exec::execution::Execution;
use crate::exec::fallback::{Replanner, fall_back_on, start_over_in_parts};
use crate::exec::gpu::GpuExecution;
use crate::exec::input::{BufferedInput, Group, Input, Source};
use crate::exec::resident::{ResidentInput, load};
use crate::exec::transfer::{OnDevice, charge_chunks, charge_more_chunks, upload};
use crate::table::{BatchMap, Chunk, Download, Gather, OutputOptions};

/// A hash aggregate holds only its groups. So `DISTINCT ON` holds no more than this of rows that are not in memory anyway.
const MAX_MEMORY_FOR_AGGREGATE: usize = 4 << 30;

/// The streams of the output partitions `outputs`, which are computed together.
pub fn execute(
    execution: Arc<Execution>,
    plan: Arc<WindowPlan>,
    outputs: Range<usize>,
    in_parts: Replanner,
) -> Result<Vec<SendableRecordBatchStream>> {
    let all_inputs = 0..plan.chain.input.output_partitioning().partition_count();
    let inputs = if plan.chain.mixes_partitions { all_inputs } else { outputs.clone() };
    let mut input = Input::open(&execution, &plan.chain.input, inputs, &plan.size_estimator(), None)?;

    Ok(Arc::clone(&execution).streams(plan.stock.top().schema(), outputs.len(), async move {
        let mut buffered = BufferedInput::new(&execution);
        match compute(&execution, &plan, &mut input, &mut buffered, outputs.len()).await {
            Ok(computed) => Ok(computed.into_streams(plan, buffered, outputs.len())),
            Err(cause) if cause.is_out_of_room() && !is_aggregate(&plan) => {
                start_over_in_parts(&execution, &plan.stock, outputs, buffered.into(), input, in_parts)
            }
            Err(cause) => {
                let cause = cause.declined_if_out_of_room("the input of DISTINCT ON is too large");
                fall_back_on(&execution, &plan.stock, outputs, cause, buffered.into(), input)
            }
        }
    }))
}

fn is_aggregate(plan: &WindowPlan) -> bool {
    plan.stock.as_slice().iter().any(|node| node.is::<AggregateExec>())
}

/// A result that waits on the device.
struct Computed {
    gpu: GpuExecution,
    /// One for each output, or none if there was no input.
    downloads: Vec<Download>,
    first_chunk: Option<Chunk>,
    in_flight: usize,
}

/// Whatever happens, `buffered` and `input` still have every row.
async fn compute(
    execution: &Arc<Execution>,
    plan: &Arc<WindowPlan>,
    input: &mut Input,
    buffered: &mut BufferedInput,
    outputs: usize,
) -> ExecResult<Computed> {
    let workload = WindowWorkload::of(plan);
    if let Some((gpu, resident)) = ResidentInput::choose(execution, input, &workload, plan.size_estimator(), None).await
    {
        let computed = async {
            let table = load(&gpu, &resident.view, plan.table_request(&resident.view)).await?;
            let rows = table.as_ref().map_or(0, |table| table.rows());
            let computed = compute_over(gpu, plan, table.map(OnDevice::Resident), buffered, outputs).await?;
            execution.metrics.input_rows.add(rows);
            execution.metrics.gpu_rows.add(rows);
            ExecResult::Ok(computed)
        };
        match computed.await {
            Err(cause) if cause.is_no_failure() => {}
            outcome => return outcome,
        }
    }

    let gpu = GpuExecution::choose(execution, &workload, input, buffered).await?;
    let is_optional_aggregate = is_aggregate(plan) && !gpu.options.is_forced();
    if is_optional_aggregate && has_few_groups(plan, buffered).unwrap_or(true) {
        return Err(ExecError::Declined("a hash aggregate is as fast for so few groups".into()));
    }
    let left = if is_optional_aggregate && !input.is_in_memory() { MAX_MEMORY_FOR_AGGREGATE } else { usize::MAX };
    let builder = plan.table_builder(Workspace::open_ended(&gpu.client))?;
    let rows = upload(&gpu, builder, plan.to_columns(), &mut Capped { input, left }, buffered).await?;
    let computed = compute_over(gpu, plan, rows, buffered, outputs).await?;
    execution.metrics.gpu_rows.add(buffered.size.rows);
    Ok(computed)
}

async fn compute_over(
    gpu: GpuExecution,
    plan: &Arc<WindowPlan>,
    rows: Option<OnDevice>,
    buffered: &mut BufferedInput,
    outputs: usize,
) -> ExecResult<Computed> {
    let Some(rows) = rows else { return Ok(Computed { gpu, downloads: Vec::new(), first_chunk: None, in_flight: 0 }) };
    let (of_thread, options) = (Arc::clone(plan), OutputOptions { min_chunks: outputs, ..gpu.output_options() });
    let (computing, client) = (gpu.metrics.sort_time.timer(), Arc::clone(&gpu.client));
    let gather = gpu.threads.run(move || {
        let (stream, table) = rows.finish(&client)?;
        let order = of_thread.program.run(&stream, &table)?;
        Gather::new(stream, Arc::new(order), Arc::clone(&of_thread.returned), options)
    });
    let gather = gather.await?;
    computing.done();

    charge_chunks(&gpu, &gather, buffered, outputs, true)?;
    let in_flight = charge_more_chunks(&gpu, &gather, buffered, outputs) / outputs;
    // Projections that ran on a thread for each partition stay parallel, if a merge has left only one.
    let of_threads = Arc::clone(plan);
    let finish: BatchMap = Arc::new(move |batch| of_threads.finish(batch).map_err(caller_error));
    let mut downloads =
        Download::in_shares(gather, gpu.threads.clone(), ends_in_merge(plan).then_some(finish), outputs);
    // A chunk of host columns takes milliseconds, for which the other outputs need not wait.
    downloads.iter_mut().for_each(|download| download.start(1));
    match downloads[0].next(1).await {
        Ok(first_chunk) => Ok(Computed { gpu, downloads, first_chunk, in_flight }),
        Err(error) => {
            future::join_all(downloads.into_iter().map(Download::close)).await;
            Err(error.into())
        }
    }
}

/// Whether the stock nodes evaluate their last expressions in several partitions, and then merge those.
fn ends_in_merge(plan: &WindowPlan) -> bool {
    let computes = |projection: &ProjectionExec| projection.expr().iter().any(|column| !column.expr.is::<Column>());
    let mut downwards = plan.stock.as_slice().iter().rev();
    let last = downwards.find(|node| node.is::<FilterExec>() || node.downcast_ref().is_some_and(computes));
    last.is_some_and(|node| node.output_partitioning().partition_count() > plan.stock.partition_count())
}

/// An input that gives up after so many bytes of memory.
struct Capped<'a> {
    input: &'a mut Input,
    left: usize,
}

impl Source for Capped<'_> {
    async fn next(&mut self) -> ExecResult<Option<Group>> {
        if self.left == 0 {
            return Err(ExecError::Declined("a hash aggregate needs less memory for so large an input".into()));
        }
        let group = self.input.next().await?;
        self.left = self.left.saturating_sub(group.as_ref().map_or(0, |group| group.charges.bytes()));
        Ok(group)
    }
}

impl Computed {
    fn into_streams(self, plan: Arc<WindowPlan>, mut buffered: BufferedInput, outputs: usize) -> Vec<Batches> {
        let Self { gpu, downloads, mut first_chunk, in_flight } = self;
        let Some(download) = downloads.first() else { return (0..outputs).map(|_| batches_of(Vec::new())).collect() };
        // Freeing takes a while. Under a bounded pool, the consumer may need that memory for its first batch.
        let freeing = match download.gather().table().keeps_input() {
            true => Some(buffered.release_batches()),
            false if gpu.account.is_unbounded() => Some(buffered.free_groups()),
            false => {
                buffered.take_groups();
                None
            }
        };
        let shared = Arc::new((gpu, buffered, freeing));
        let streams = downloads.into_iter().map(|download| {
            let state = (download, first_chunk.take(), Arc::clone(&shared));
            let chunks = stream::try_unfold(state, move |(mut download, fetched, shared)| async move {
                let (gpu, ..) = shared.as_ref();
                let chunk = match fetched {
                    Some(chunk) => Some(chunk),
                    None => download
                        .next(in_flight)
                        .await
                        .map_err(|error| ExecError::from(error).into_query_error(gpu.node_name))?,
                };
                chunk.iter().for_each(|chunk| gpu.metrics.downloaded_bytes.add(chunk.downloaded_bytes));
                Result::<_>::Ok(chunk.map(|chunk| (batches_of(chunk.batches), (download, None, shared))))
            });
            finished(chunks.try_flatten().boxed(), Arc::clone(&plan))
        });
        streams.collect()
    }
}

/// The output of one partition. Expressions see only the batches that the consumer asks for, since others may make them fail.
fn finished(batches: Batches, plan: Arc<WindowPlan>) -> Batches {
    let (is_finished, fetch) = (ends_in_merge(&plan), plan.chain.fetch.unwrap_or(usize::MAX));
    let batches = batches.map(move |batch| if is_finished { batch } else { plan.finish(batch?) });
    first_rows(batches.try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed(), fetch)
}
