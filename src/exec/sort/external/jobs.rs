//! Sorts of parts on the device, a few at a time, so that one's upload overlaps another's download.
//!
//! A job starts with its rows on the host and ends with them there, all on one blocking thread. So it
//! gives its device memory back whatever the input, the consumer and the runtime do.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{iter, mem};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use futures::future::BoxFuture;

use crate::device::{GpuClient, LEASES_PER_CLIENT, Workspace};
use crate::exec::download::Output;
use crate::exec::execution::{ExecResult, GpuExecution, PartitionMetrics};
use crate::exec::source::TableRequest;
use crate::table::{OutputOptions, Part, RoundTrip, TableError, TableResult, Threads, in_parallel};

/// Two jobs wait for a lease, so that no lease lies idle while the next part is cut.
const JOBS_IN_FLIGHT: usize = LEASES_PER_CLIENT + 2;
/// Larger parts take no less time for each row, and pin more memory.
const MAX_FOOTPRINT: usize = 256 << 20;
/// What a sort needs on the device however few its rows.
const FIXED_DEVICE_BYTES: usize = 32 << 10;
/// Halving a part isolates one huge row in fewer steps than this. More failures mean that the device is full.
const MAX_FAILURES: usize = 64;
/// A run is kept, spilled and freed in blocks. A part is cut into this many, or into more if they would be too long.
const BLOCKS_PER_PART: usize = 32;
const MAX_BLOCK_ROWS: usize = 8192;

/// What becomes of a job's rows.
#[derive(Clone)]
pub enum Destination {
    /// A run that stays in memory.
    Host,
    /// A run that is written at once.
    Disk,
    /// The consumer.
    Output(Output),
}

/// Runs the jobs of one sort.
pub struct JobRunner {
    client: Arc<GpuClient>,
    threads: Threads,
    pub request: Arc<TableRequest>,
    /// Runs carry their computed keys: a volatile one would not come out the same again.
    pub run_schema: SchemaRef,
    batch_rows: usize,
    /// Runs that point into their downloads save a copy, but free memory in steps too large for a bounded pool.
    runs_share_chunks: bool,
    metrics: Arc<PartitionMetrics>,
    /// The largest part that is expected to fit the device. It falls when one does not.
    footprint: AtomicUsize,
}

impl JobRunner {
    pub fn new(gpu: &GpuExecution, request: &Arc<TableRequest>) -> Self {
        Self {
            client: Arc::clone(&gpu.client),
            threads: gpu.threads.clone(),
            request: Arc::clone(request),
            run_schema: request.table_schema(),
            batch_rows: gpu.batch_rows(),
            runs_share_chunks: gpu.account.is_unbounded(),
            metrics: Arc::clone(&gpu.metrics),
            footprint: AtomicUsize::new(footprint_within(gpu.client.lease_bytes())),
        }
    }

    pub fn footprint(&self) -> usize {
        self.footprint.load(Relaxed)
    }

    fn with_keys(&self, input: &Part) -> TableResult<Part> {
        let extended = in_parallel(input.batches().collect(), |batch| {
            let columns = self.request.evaluate(&batch)?;
            RecordBatch::try_new(Arc::clone(&self.run_schema), columns).map_err(TableError::Arrow)
        })?;
        Ok(Part::of(extended.into_iter().collect()))
    }

    /// A block of a run, as it came from the input.
    pub fn without_keys(&self, block: &RecordBatch) -> Result<RecordBatch> {
        let columns = block.columns()[..self.request.input.fields().len()].to_vec();
        let rows = RecordBatchOptions::new().with_row_count(Some(block.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.request.input), columns, &rows)?)
    }

    /// A part that does not fit is halved until it does. Returns the sorted pieces, in order.
    fn sort(&self, job: &Job) -> TableResult<Vec<Vec<RecordBatch>>> {
        let whole = match job.is_input && !self.request.added.is_empty() {
            true => Cow::Owned(self.with_keys(&job.part)?),
            false => Cow::Borrowed(&job.part),
        };
        let mut pieces = vec![whole];
        let mut sorted = Vec::new();
        let mut failures = 0;
        let mut limit = job.limit;
        while limit != Some(0)
            && let Some(mut piece) = pieces.pop()
        {
            match self.sort_piece(&piece, job, limit) {
                Ok(batches) => {
                    // The pieces of a range follow each other in the output. Those of the input overlap.
                    let done = if job.is_input { 0 } else { piece.len() };
                    limit = limit.map(|limit| limit.saturating_sub(done));
                    sorted.push(batches);
                }
                Err(error) if error.is_capacity_error() && piece.len() > 1 && failures < MAX_FAILURES => {
                    failures += 1;
                    let least = footprint_within(self.client.lease_bytes()) / 16;
                    self.footprint.fetch_min((job.part.footprint() / 4 * 3).max(least), Relaxed);
                    let half = piece.footprint() / 2;
                    let first = piece.to_mut().take_first(half, &self.request.keys, iter::empty())?;
                    pieces.extend([piece, Cow::Owned(first)]);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(sorted)
    }

    fn sort_piece(&self, piece: &Part, job: &Job, limit: Option<usize>) -> TableResult<Vec<RecordBatch>> {
        let block_rows = (job.block_footprint / piece.footprint().div_ceil(piece.len())).clamp(1, MAX_BLOCK_ROWS);
        let blocks = |share_chunks| OutputOptions { share_chunks, ..OutputOptions::new(block_rows) };
        let (schema, output, map) = match &job.destination {
            Destination::Host => (&self.run_schema, blocks(self.runs_share_chunks), None),
            Destination::Disk => (&self.run_schema, blocks(true), None),
            Destination::Output(output) => (&output.columns, OutputOptions::new(self.batch_rows), output.batch_map()),
        };
        let round_trip = RoundTrip { schema, output, map };
        let sorted = round_trip.sort(&Workspace::leased(&self.client)?, piece, &self.request.keys, limit)?;
        self.metrics.uploaded_bytes.add(sorted.uploaded_bytes);
        self.metrics.downloaded_bytes.add(sorted.downloaded_bytes);
        Ok(sorted.batches)
    }
}

fn footprint_within(lease_bytes: usize) -> usize {
    (lease_bytes - lease_bytes / 16).saturating_sub(FIXED_DEVICE_BYTES).min(MAX_FOOTPRINT)
}

pub struct Job {
    part: Part,
    /// Whether the rows are as they came in, and not a range of runs.
    is_input: bool,
    destination: Destination,
    limit: Option<usize>,
    block_footprint: usize,
}

impl Job {
    /// `footprint` is the size of the sort's parts.
    pub fn of_input(part: Part, limit: Option<usize>, footprint: usize) -> Self {
        Self { is_input: true, ..Self::of_range(part, Destination::Host, limit, footprint) }
    }

    pub fn of_range(part: Part, destination: Destination, limit: Option<usize>, footprint: usize) -> Self {
        Self { part, is_input: false, destination, limit, block_footprint: footprint / BLOCKS_PER_PART }
    }
}

pub struct FinishedJob {
    pub rows_in: usize,
    pub pieces: Vec<Vec<RecordBatch>>,
}

type Pending = BoxFuture<'static, TableResult<Vec<Vec<RecordBatch>>>>;

/// Jobs that have started, oldest first. Each one's rows stay here until it has succeeded.
#[derive(Default)]
pub struct JobQueue(VecDeque<(Arc<Job>, Pending)>);

impl JobQueue {
    pub fn is_full(&self) -> bool {
        self.0.len() >= JOBS_IN_FLIGHT
    }

    pub fn start(&mut self, runner: &Arc<JobRunner>, job: Job) {
        let shared = Arc::clone(runner);
        let job = Arc::new(job);
        self.0.push_back((Arc::clone(&job), runner.threads.run(move || shared.sort(&job))));
    }

    /// After an error, only [`Self::take_rows`] may be called.
    pub async fn next(&mut self) -> ExecResult<Option<FinishedJob>> {
        let Some((job, pending)) = self.0.front_mut() else { return Ok(None) };
        let finished = FinishedJob { rows_in: job.part.len(), pieces: pending.await? };
        self.0.pop_front();
        Ok(Some(finished))
    }

    /// Gives up the jobs, and returns their rows.
    pub fn take_rows(&mut self) -> Vec<RecordBatch> {
        mem::take(&mut self.0).iter().flat_map(|(job, _)| job.part.batches()).collect()
    }
}
