//! What every operator has while it produces one output partition, or several from one result.

use std::sync::{Arc, Weak};
use std::task::Poll;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::oneshot;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use parking_lot::Mutex;

use super::metrics::{NodeMetrics, PartitionMetrics};
use super::outputs::SharedOutputs;
use crate::device::GpuClient;
use crate::exec::memory::{CloseOnDrop, MemoryAccount, YieldingAccounts};
use crate::exec::runtime::Batches;
use crate::options::GpuSortOptions;
use crate::table::{CHUNK_BYTES, OutputOptions, max_threads};

/// What the executions of one node share.
#[derive(Clone, Debug, Default)]
pub struct NodeState {
    pub metrics: Arc<NodeMetrics>,
    pub backlogs: Arc<YieldingAccounts>,
    pub outputs: Arc<SharedOutputs>,
}

/// One execution of one output partition. Partitions that are produced together count as the first.
pub struct Execution {
    pub node_name: &'static str,
    /// The accounts of the node's partitions that have fallen back.
    pub backlogs: Arc<YieldingAccounts>,
    pub partition: usize,
    /// How many executions of the node run at once. They share the cores, the memory pool and the link.
    pub concurrent_partitions: usize,
    pub context: Arc<TaskContext>,
    pub options: GpuSortOptions,
    pub account: Arc<MemoryAccount>,
    pub metrics: Arc<PartitionMetrics>,
    /// While a source that works in parts has the GPU, the operator shares its budget.
    pub(super) client: Mutex<Weak<CancelOnDrop>>,
}

pub(super) struct CancelOnDrop(pub Arc<GpuClient>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Execution {
    pub fn new(
        node_name: &'static str,
        node: &NodeState,
        partition: usize,
        concurrent_partitions: usize,
        context: Arc<TaskContext>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node_name,
            backlogs: Arc::clone(&node.backlogs),
            partition,
            concurrent_partitions,
            options: GpuSortOptions::of(context.session_config().options()),
            account: MemoryAccount::open(&context, format!("{node_name}[{partition}]"), concurrent_partitions),
            metrics: Arc::new(PartitionMetrics::new(&node.metrics, partition)),
            context,
            client: Mutex::default(),
        })
    }

    /// The `count` streams that `work` ends in. Whichever of them is polled first does the work for all.
    ///
    /// When all have ended or are dropped, they let go of `close`, and so all memory returns to the pool.
    pub fn streams(
        &self,
        schema: SchemaRef,
        count: usize,
        close: Arc<CloseOnDrop>,
        work: impl Future<Output = Result<Vec<Batches>>> + Send + 'static,
    ) -> Vec<SendableRecordBatchStream> {
        if count == 1 {
            let batches = work.map_ok(|only| stream::iter(only).flatten()).try_flatten_stream();
            return vec![self.record(schema, batches.boxed(), close)];
        }
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..count).map(|_| oneshot::channel()).unzip();
        let deal = |all: Vec<Batches>| senders.into_iter().zip(all).for_each(|(sender, one)| drop(sender.send(one)));
        let work = work.map_ok(deal).map_err(Arc::new).boxed().shared();
        let streams = receivers.into_iter().map(|receiver| {
            let dealt = receiver.map_err(|_| internal_datafusion_err!("a partition got no stream"));
            let batches = work.clone().map_err(DataFusionError::Shared).and_then(|()| dealt).try_flatten_stream();
            self.record(Arc::clone(&schema), batches.boxed(), Arc::clone(&close))
        });
        streams.collect()
    }

    /// Counts `batches` as output. `close` is dropped when they end.
    fn record(&self, schema: SchemaRef, batches: Batches, close: Arc<CloseOnDrop>) -> SendableRecordBatchStream {
        let metrics = Arc::clone(&self.metrics);
        let mut running = Some((batches, close));
        let recorded = stream::poll_fn(move |cx| {
            let poll = running.as_mut().map_or(None.into(), |(batches, _)| batches.poll_next_unpin(cx));
            // A consumer may keep a finished stream for long.
            running.take_if(|_| matches!(poll, Poll::Ready(None | Some(Err(_)))));
            metrics.baseline.record_poll(poll)
        });
        make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, recorded)))
    }

    /// The threads that a transfer may use. It takes two to overlap work with waits.
    pub fn thread_count(&self) -> usize {
        (max_threads() / self.concurrent_partitions.max(1)).max(2)
    }

    /// The pinned memory that one thread has in flight. An operator that cannot spill leaves the pool to its rows.
    pub fn transfer_bytes(&self) -> usize {
        let for_transfers = self.account.share() / if self.can_spill() { 4 } else { 64 };
        (for_transfers / self.thread_count()).min(CHUNK_BYTES)
    }

    pub fn batch_rows(&self) -> usize {
        self.context.session_config().batch_size()
    }

    pub fn output_options(&self) -> OutputOptions {
        OutputOptions { chunk_bytes: self.transfer_bytes(), ..OutputOptions::new(self.batch_rows()) }
    }

    pub fn can_spill(&self) -> bool {
        self.context.runtime_env().disk_manager.tmp_files_enabled()
    }
}
