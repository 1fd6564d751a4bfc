//! One of our nodes, as the consumer above it sees it.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use super::rows::DeviceRows;
use crate::exec::execution::{ExecError, NodeMetrics};
use crate::exec::source::view::View;

/// A node that can leave its result on the device.
pub trait Producer: Send + Sync {
    /// The output partitions that are computed together with `partition`.
    fn partitions_with(&self, partition: usize) -> Range<usize>;

    /// The node's output in terms of its result's table. `None` if only batches can give that output.
    fn view(&self) -> Option<View>;

    /// In place of `execute`, for all partitions that go with `partition`.
    fn start(&self, partition: usize, context: Arc<TaskContext>) -> Result<BoxFuture<'static, Result<Produced>>>;

    /// At most how many rows the node returns in all, if it knows that by the time of its first batch.
    fn rows_to_return(&self) -> Option<usize>;

    fn metrics(&self) -> &Arc<NodeMetrics>;
}

pub struct Produced {
    /// `None` if the result is empty, or was computed in parts or on the CPU.
    pub rows: Option<DeviceRows>,
    pub product: Box<dyn Product>,
}

/// The producer's execution. It still has its input, so the consumer may give up at any time and ask for batches.
#[async_trait]
pub trait Product: Send {
    /// The consumer has done its work, and will not ask for batches.
    async fn release(&mut self) -> Result<()>;

    /// What `execute` would have returned for each partition. After a `fault`, the stock nodes compute it anew.
    fn into_streams(self: Box<Self>, fault: Option<ExecError>) -> Vec<SendableRecordBatchStream>;
}

/// Asks a node whether it is a [`Producer`]. It travels through `with_new_state`, which is DataFusion's way
/// to pass a node a value of any type. So no consumer needs a list of the operators.
#[derive(Default)]
pub struct Inquiry(OnceLock<Arc<dyn Producer>>);

impl Inquiry {
    pub fn ask(node: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn Producer>> {
        let inquiry = Arc::new(Self::default());
        node.with_new_state(Arc::clone(&inquiry) as _);
        inquiry.0.get().cloned()
    }

    /// Does nothing unless `state` is an inquiry.
    pub fn answer(state: &(dyn Any + Send + Sync), producer: impl Producer + 'static) {
        if let Some(inquiry) = state.downcast_ref::<Self>() {
            inquiry.0.get_or_init(|| Arc::new(producer));
        }
    }
}
