//! Fetches the chunks of a [`Gather`] on several threads, ahead of the consumer and in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;

use super::threads::Threads;
use crate::table::error::TableResult;
use crate::table::gather::{Chunk, Gather};

/// Work on each output batch, which runs on the thread that fetched it.
pub type BatchMap = Arc<dyn Fn(RecordBatch) -> TableResult<RecordBatch> + Send + Sync>;

pub struct Download {
    gather: Arc<Gather>,
    threads: Threads,
    map: Option<BatchMap>,
    unstarted: Range<usize>,
    started: VecDeque<BoxFuture<'static, TableResult<Chunk>>>,
}

impl Download {
    pub fn new(gather: Gather, threads: Threads, map: Option<BatchMap>) -> Self {
        Self { unstarted: 0..gather.chunk_count(), gather: Arc::new(gather), threads, map, started: VecDeque::new() }
    }

    /// Downloads of consecutive shares of the chunks. The first share has a chunk, if there is any.
    pub fn in_shares(gather: Gather, threads: Threads, map: Option<BatchMap>, count: usize) -> Vec<Self> {
        let Self { gather, threads, map, unstarted, .. } = Self::new(gather, threads, map);
        let bound = |share: usize| (unstarted.len() * share).div_ceil(count);
        let shares = (0..count).map(|share| Self {
            gather: Arc::clone(&gather),
            threads: threads.clone(),
            map: map.clone(),
            unstarted: bound(share)..bound(share + 1),
            started: VecDeque::new(),
        });
        shares.collect()
    }

    pub fn gather(&self) -> &Gather {
        &self.gather
    }

    /// The next chunk. Up to `in_flight` chunks are in host memory at a time, that one among them.
    pub async fn next(&mut self, in_flight: usize) -> TableResult<Option<Chunk>> {
        self.start(in_flight);
        let Some(first) = self.started.pop_front() else { return Ok(None) };
        first.await.map(Some)
    }

    /// Begins to fetch the next `in_flight` chunks.
    pub fn start(&mut self, in_flight: usize) {
        while self.started.len() < in_flight.max(1)
            && let Some(index) = self.unstarted.next()
        {
            let (gather, map) = (Arc::clone(&self.gather), self.map.clone());
            self.started.push_back(self.threads.run(move || {
                let mut chunk = gather.chunk(index)?;
                if let Some(map) = map {
                    chunk.batches = chunk.batches.into_iter().map(map.as_ref()).collect::<TableResult<_>>()?;
                }
                Ok(chunk)
            }));
        }
    }

    /// Returns once no thread holds device memory.
    pub async fn close(self) {
        futures::future::join_all(self.started).await;
    }
}
