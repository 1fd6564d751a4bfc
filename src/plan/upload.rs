//! Feeds groups of batches to the device from several threads, while more input arrives.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::cost::Load;
use super::input::Group;
use super::metrics::RunMetrics;
use super::workers::{Stop, blocking};
use crate::device::{Stager, Workspace};
use crate::sort::{Columns, DeviceSort, GROUP_BYTES, Position, SortKey, SortedRows};

/// What one thread stages in one go.
type Job = (Position, Vec<RecordBatch>);

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    workers: usize,
    /// Left by workers that ran out of jobs, possibly with a copy in flight.
    stagers: Vec<Stager>,
}

struct Shared {
    sort: DeviceSort,
    /// The keys that are not plain columns.
    computed: Vec<Arc<dyn PhysicalExpr>>,
    queue: Mutex<Queue>,
    metrics: Arc<RunMetrics>,
}

/// The upload of one device sort. The queue has no bound, since the batches are kept anyway.
pub struct Upload {
    shared: Arc<Shared>,
    workers: FuturesUnordered<BoxFuture<'static, Result<(), Stop>>>,
    max_workers: usize,
    started: Instant,
}

impl Upload {
    pub fn new(
        workspace: Arc<Workspace>,
        schema: SchemaRef,
        keys: &[PhysicalSortExpr],
        max_workers: usize,
        metrics: Arc<RunMetrics>,
    ) -> Result<Self, Stop> {
        let mut computed = Vec::new();
        let keys = keys.iter().map(|key| {
            let column = key.expr.downcast_ref::<Column>().map_or_else(
                || {
                    computed.push(Arc::clone(&key.expr));
                    schema.fields().len() + computed.len() - 1
                },
                Column::index,
            );
            Ok(SortKey { column, data_type: key.expr.data_type(&schema)?, options: key.options })
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let sort = DeviceSort::new(workspace, schema, &keys)?;
        let shared = Arc::new(Shared { sort, computed, queue: Mutex::default(), metrics });
        Ok(Self { shared, workers: FuturesUnordered::new(), max_workers, started: Instant::now() })
    }

    /// Never waits. Fails if a worker has.
    pub fn push(&mut self, group: Group) -> Result<(), Stop> {
        for job in split(group) {
            let mut queue = self.shared.queue.lock();
            queue.jobs.push_back(job);
            if queue.workers < self.max_workers {
                queue.workers += 1;
                drop(queue);
                let shared = Arc::clone(&self.shared);
                self.workers.push(blocking(move || shared.work()).boxed());
            }
        }
        while let Some(Some(finished)) = self.workers.next().now_or_never() {
            finished?;
        }
        Ok(())
    }

    /// Waits until every group has been staged, and sorts them.
    pub async fn sort(mut self, batch_rows: usize, limit: Option<usize>) -> Result<SortedRows, Stop> {
        while self.workers.try_next().await?.is_some() {}
        self.shared.metrics.upload_time.add_elapsed(self.started);
        let shared = self.shared;
        blocking(move || {
            let _timers = (shared.metrics.sort_time.timer(), shared.metrics.baseline.elapsed_compute().timer());
            let stagers = std::mem::take(&mut shared.queue.lock().stagers);
            stagers.into_iter().try_for_each(Stager::finish)?;
            Ok(shared.sort.sort(batch_rows, limit)?)
        })
        .await
    }
}

impl Shared {
    /// Ends when the queue is empty, and so never waits for the input.
    fn work(&self) -> Result<(), Stop> {
        let _timer = self.metrics.baseline.elapsed_compute().timer();
        let idle = self.queue.lock().stagers.pop();
        let mut stager = idle.map_or_else(|| Stager::new(self.sort.workspace()), Ok)?;
        loop {
            let mut queue = self.queue.lock();
            let Some((position, batches)) = queue.jobs.pop_front() else {
                queue.workers -= 1;
                queue.stagers.push(stager);
                return Ok(());
            };
            drop(queue);
            let batches = batches.iter().map(|batch| self.with_keys(batch)).collect::<Result<Vec<_>>>()?;
            self.metrics.uploaded_bytes.add(self.sort.upload(&mut stager, position, &batches)?);
        }
    }

    fn with_keys(&self, batch: &RecordBatch) -> Result<Columns> {
        let keys = self.computed.iter().map(|key| key.evaluate(batch)?.into_array_of_size(batch.num_rows()));
        batch.columns().iter().cloned().map(Ok).chain(keys).collect()
    }
}

/// Slices a group that ends in a huge batch, so that all threads share the work.
fn split(group: Group) -> Vec<Job> {
    let Group { mut position, batches, load: Load { rows, bytes }, .. } = group;
    if bytes <= 2 * GROUP_BYTES {
        return vec![(position, batches)];
    }
    let slice_rows = rows.div_ceil(bytes / GROUP_BYTES);
    let mut jobs = Vec::new();
    for batch in batches {
        for start in (0..batch.num_rows()).step_by(slice_rows) {
            let slice = batch.slice(start, slice_rows.min(batch.num_rows() - start));
            let next = Position { row: position.row + slice.num_rows(), ..position };
            jobs.push((std::mem::replace(&mut position, next), vec![slice]));
        }
    }
    jobs
}
