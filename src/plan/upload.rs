//! Feeds groups of batches to the device from several threads, while more input arrives.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::input::Group;
use super::keys::Keys;
use super::metrics::RunMetrics;
use super::run::OnDevice;
use super::workers::{Stop, on_device};
use crate::device::{Stager, Tenant};
use crate::sort::{Delivery, DeviceSort, GROUP_BYTES, Position, Rows, SortedRows};

/// What one thread stages in one go.
enum Job {
    Group(Arc<Group>),
    /// Of a group that ends in a huge batch, so that all threads share the work.
    Slice(Position, Vec<RecordBatch>),
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    workers: usize,
    /// Left by workers that ran out of jobs, with no copy in flight.
    stagers: Vec<Stager>,
}

struct Shared {
    sort: DeviceSort,
    keys: Arc<Keys>,
    transfer_bytes: usize,
    queue: Mutex<Queue>,
    metrics: Arc<RunMetrics>,
}

/// The upload of one device sort. The queue has no bound, since the batches are kept anyway.
pub struct Upload {
    tenant: Arc<Tenant>,
    shared: Arc<Shared>,
    workers: FuturesUnordered<BoxFuture<'static, Result<(), Stop>>>,
    max_workers: usize,
    started: Instant,
}

impl Upload {
    pub fn new(run: &OnDevice) -> Result<Self, Stop> {
        let (tenant, keys, metrics) = (Arc::clone(&run.tenant), Arc::clone(&run.keys), Arc::clone(&run.metrics));
        let sort = DeviceSort::new(tenant.open_ended_workspace(), Arc::clone(&keys.input_schema), &keys.columns)?;
        let shared = Shared { sort, keys, transfer_bytes: run.transfer_bytes(), queue: Mutex::default(), metrics };
        let (workers, started) = (FuturesUnordered::new(), Instant::now());
        Ok(Self { tenant, shared: Arc::new(shared), workers, max_workers: run.threads, started })
    }

    /// Whether the sorted rows will still point into the input's arrays.
    pub fn keeps_input(&self) -> bool {
        self.shared.sort.keeps_input()
    }

    /// Never waits. Fails if a worker has.
    pub fn push(&mut self, group: Arc<Group>) -> Result<(), Stop> {
        for job in split(group) {
            let mut queue = self.shared.queue.lock();
            queue.jobs.push_back(job);
            if queue.workers < self.max_workers {
                queue.workers += 1;
                drop(queue);
                let shared = Arc::clone(&self.shared);
                self.workers.push(on_device(&self.tenant, move || shared.work()).boxed());
            }
        }
        while let Some(Some(finished)) = self.workers.next().now_or_never() {
            finished?;
        }
        Ok(())
    }

    /// Waits until every group has been staged, and sorts them.
    pub async fn sort(&mut self, delivery: Delivery) -> Result<SortedRows, Stop> {
        while self.workers.try_next().await?.is_some() {}
        self.shared.metrics.upload_time.add_elapsed(self.started);
        let shared = Arc::clone(&self.shared);
        on_device(&self.tenant, move || {
            let _timers = (shared.metrics.sort_time.timer(), shared.metrics.baseline.elapsed_compute().timer());
            shared.queue.lock().stagers.clear();
            Ok(shared.sort.sort(delivery, &[])?)
        })
        .await
    }

    /// Returns once its device memory is free.
    pub async fn abandon(mut self) {
        self.shared.queue.lock().jobs.clear();
        while self.workers.next().await.is_some() {}
    }
}

impl Shared {
    /// Ends when the queue is empty, and so never waits for the input.
    fn work(&self) -> Result<(), Stop> {
        let _timer = self.metrics.baseline.elapsed_compute().timer();
        let idle = self.queue.lock().stagers.pop();
        let mut stager = idle.map_or_else(|| Stager::new(self.sort.workspace(), self.transfer_bytes), Ok)?;
        loop {
            while let Some(job) = self.next_job() {
                let (position, batches) = match &job {
                    Job::Group(group) => (group.position, &group.batches),
                    Job::Slice(position, batches) => (*position, batches),
                };
                let batches = batches.iter().map(|batch| self.keys.append_to(batch)).collect::<Result<Vec<_>>>()?;
                self.metrics.uploaded_bytes.add(self.sort.upload(&mut stager, position, &batches)?);
            }
            // A tokio worker may be the one to drop the stager, and must have nothing to wait for.
            stager.flush()?;
            let mut queue = self.queue.lock();
            if queue.jobs.is_empty() {
                queue.workers -= 1;
                queue.stagers.push(stager);
                return Ok(());
            }
        }
    }

    fn next_job(&self) -> Option<Job> {
        self.queue.lock().jobs.pop_front()
    }
}

fn split(group: Arc<Group>) -> Vec<Job> {
    if group.load.bytes <= 2 * GROUP_BYTES {
        return vec![Job::Group(group)];
    }
    let mut position = group.position;
    let slices = group.batches.iter().cloned().collect::<Rows>().into_pieces(group.load.bytes / GROUP_BYTES);
    let job = |slice: Rows| {
        let next = Position { row: position.row + slice.len(), ..position };
        Job::Slice(std::mem::replace(&mut position, next), slice.batches().collect())
    };
    slices.map(job).collect()
}
