//! Sorts of parts on the device, a few at a time, so that one's upload overlaps another's download.
//!
//! A job starts with its rows on the host and ends with them there, all on one blocking thread. So it
//! gives its device memory back whatever the input, the consumer and the runtime do.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{iter, mem};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::projection::Projector;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::device::{LEASES_PER_SORT, Tenant};
use crate::plan::keys::Keys;
use crate::plan::metrics::RunMetrics;
use crate::plan::output::project;
use crate::plan::run::OnDevice;
use crate::plan::workers::{Stop, on_device};
use crate::sort::{Delivery, Part, SortError, WholeSort, in_parallel};

/// Two wait for a lease, so that none lies idle while the next part is cut.
const JOBS_IN_FLIGHT: usize = LEASES_PER_SORT + 2;
/// Larger parts are no faster a row, and pin more memory.
const MAX_FOOTPRINT: usize = 256 << 20;
/// What a sort needs on the device however few its rows.
const FIXED_DEVICE_BYTES: usize = 32 << 10;
/// Halving gets from any part to its one huge row in fewer steps. More mean that the device is full.
const MAX_FAILURES: usize = 64;
/// A run is kept, spilled and freed in blocks: so many to a part, and of at most so many rows.
const BLOCKS_PER_PART: usize = 32;
const MAX_BLOCK_ROWS: usize = 8192;

/// What becomes of a job's rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    /// A run that stays in memory.
    Host,
    /// A run that is written at once.
    Disk,
    /// The consumer.
    Output,
}

/// Runs the jobs of one sort.
pub struct Runner {
    tenant: Arc<Tenant>,
    pub keys: Arc<Keys>,
    /// Runs carry their computed keys: a volatile one would not come out the same again.
    pub run_schema: SchemaRef,
    projectors: Vec<Projector>,
    batch_rows: usize,
    /// That saves a copy, but frees memory in steps too large to keep to a limit.
    runs_share_chunks: bool,
    metrics: Arc<RunMetrics>,
    /// The largest part that is expected to fit. It falls when one does not.
    footprint: AtomicUsize,
}

impl Runner {
    pub fn new(run: &OnDevice) -> Result<Self> {
        Ok(Self {
            tenant: Arc::clone(&run.tenant),
            keys: Arc::clone(&run.keys),
            run_schema: run.keys.extended_schema(),
            projectors: run.stock.projectors()?,
            batch_rows: run.delivery().batch_rows,
            runs_share_chunks: run.account.is_unbounded(),
            metrics: Arc::clone(&run.metrics),
            footprint: AtomicUsize::new(footprint_within(run.tenant.lease_bytes())),
        })
    }

    pub fn footprint(&self) -> usize {
        self.footprint.load(Relaxed)
    }

    fn with_keys(&self, input: &Part) -> Result<Part, Stop> {
        let extended = in_parallel(input.batches().collect(), |batch| -> Result<_, Stop> {
            let columns = self.keys.append_to(&batch)?;
            Ok(RecordBatch::try_new(Arc::clone(&self.run_schema), columns).map_err(SortError::Arrow)?)
        })?;
        Ok(Part::of(extended.into_iter().collect()))
    }

    /// A part that does not fit is halved until it does. Returns the sorted pieces, in order.
    fn sort(&self, job: &Job) -> Result<Vec<Vec<RecordBatch>>, Stop> {
        let _timer = self.metrics.baseline.elapsed_compute().timer();
        let whole = match job.is_input && self.keys.any_computed() {
            true => Cow::Owned(self.with_keys(&job.part)?),
            false => Cow::Borrowed(&job.part),
        };
        let (mut pieces, mut sorted, mut failures, mut limit) = (vec![whole], Vec::new(), 0, job.limit);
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
                Err(Stop::Unable(error)) if error.is_of_size() && piece.len() > 1 && failures < MAX_FAILURES => {
                    failures += 1;
                    let least = footprint_within(self.tenant.lease_bytes()) / 16;
                    self.footprint.fetch_min((job.part.footprint() / 4 * 3).max(least), Relaxed);
                    let half = piece.footprint() / 2;
                    let first = piece.to_mut().take_first(half, &self.keys.columns, iter::empty())?;
                    pieces.extend([piece, Cow::Owned(first)]);
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(sorted)
    }

    fn sort_piece(&self, piece: &Part, job: &Job, limit: Option<usize>) -> Result<Vec<RecordBatch>, Stop> {
        let (schema, batch_rows) = match job.destination {
            Destination::Output => (&self.keys.input_schema, self.batch_rows),
            Destination::Host | Destination::Disk => {
                let rows = job.block_footprint / piece.footprint().div_ceil(piece.len());
                (&self.run_schema, rows.clamp(1, MAX_BLOCK_ROWS))
            }
        };
        let share_chunks = job.destination != Destination::Host || self.runs_share_chunks;
        let delivery = Delivery { share_chunks, ..Delivery::new(batch_rows, limit) };
        let sorted = WholeSort::run(&self.tenant.leased_workspace()?, schema, &self.keys.columns, piece, delivery)?;
        self.metrics.uploaded_bytes.add(sorted.uploaded_bytes);
        self.metrics.downloaded_bytes.add(sorted.downloaded_bytes);
        if job.destination != Destination::Output || self.projectors.is_empty() {
            return Ok(sorted.batches);
        }
        Ok(in_parallel(sorted.batches, |batch| project(&self.projectors, batch))?)
    }
}

pub fn footprint_within(lease_bytes: usize) -> usize {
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

pub struct Finished {
    pub rows_in: usize,
    pub pieces: Vec<Vec<RecordBatch>>,
}

type Pending = BoxFuture<'static, Result<Vec<Vec<RecordBatch>>, Stop>>;

/// Jobs that have started, oldest first. Each one's rows stay here until it has succeeded.
#[derive(Default)]
pub struct Pipeline(VecDeque<(Arc<Job>, Pending)>);

impl Pipeline {
    pub fn is_full(&self) -> bool {
        self.0.len() >= JOBS_IN_FLIGHT
    }

    pub fn start(&mut self, runner: &Arc<Runner>, job: Job) {
        let (tenant, runner, job) = (Arc::clone(&runner.tenant), Arc::clone(runner), Arc::new(job));
        self.0.push_back((Arc::clone(&job), on_device(&tenant, move || runner.sort(&job)).boxed()));
    }

    /// After an error, only [`Self::take_rows`] may be called.
    pub async fn next(&mut self) -> Result<Option<Finished>, Stop> {
        let Some((job, pending)) = self.0.front_mut() else { return Ok(None) };
        let finished = Finished { rows_in: job.part.len(), pieces: pending.await? };
        self.0.pop_front();
        Ok(Some(finished))
    }

    /// Gives up the jobs, and returns their rows.
    pub fn take_rows(&mut self) -> Vec<RecordBatch> {
        mem::take(&mut self.0).iter().flat_map(|(job, _)| job.part.batches()).collect()
    }
}
