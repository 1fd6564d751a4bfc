//! The two ways into the driver: executing a node for its batches, and starting it for a consumer on the device.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::assignment::Assignment;
use super::operator::Operator;
use super::run::{Outcome, Run};
use crate::exec::execution::{ExecError, Execution, NodeMetrics, NodeState};
use crate::exec::source::{Produced, Producer, Product, View};

/// An operator, with the state of its node.
pub struct Driver {
    name: &'static str,
    state: NodeState,
    operator: Arc<dyn Operator>,
}

impl Driver {
    pub fn new(name: &'static str, state: &NodeState, operator: &Arc<impl Operator + 'static>) -> Self {
        Self { name, state: state.clone(), operator: Arc::clone(operator) as _ }
    }

    pub fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = self.operator.stock().partition_count();
        if partition >= partitions {
            return internal_err!("{} has no partition {partition} among its {partitions}", self.name);
        }
        let start = || {
            let (assignment, run) = self.open(partition, context)?;
            Ok(assignment.streams(run.advance(None).and_then(Outcome::into_batches)))
        };
        match self.partitions_with(partition).len() {
            1 => Ok(start()?.remove(0)),
            _ => self.state.outputs.take(partition, start),
        }
    }

    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<(Arc<Assignment>, Run)> {
        let outputs = self.partitions_with(partition);
        let executions = self.operator.stock().partition_count() / outputs.len();
        let execution = Execution::new(self.name, &self.state, outputs.start, executions, context);
        let assignment = Arc::new(Assignment::new(execution, Arc::clone(&self.operator), outputs)?);
        Ok((Arc::clone(&assignment), Run::open(assignment)?))
    }
}

impl Producer for Driver {
    fn partitions_with(&self, partition: usize) -> Range<usize> {
        if self.operator.mixes_partitions() {
            0..self.operator.stock().partition_count()
        } else {
            partition..partition + 1
        }
    }

    fn view(&self) -> Option<View> {
        self.operator.view()
    }

    fn start(&self, partition: usize, context: Arc<TaskContext>) -> Result<BoxFuture<'static, Result<Produced>>> {
        let (assignment, run) = self.open(partition, context)?;
        let produced = async move {
            let mut outcome = run.advance(None).await?;
            Ok(Produced { rows: outcome.device_rows()?, product: Box::new(Waiting { assignment, outcome }) })
        };
        Ok(produced.boxed())
    }

    fn rows_to_return(&self) -> Option<usize> {
        let limit = self.operator.request().ok()?.limit_rows().unwrap_or(usize::MAX);
        (!self.operator.streams()).then(|| self.state.metrics.rows_read().min(limit))
    }

    fn metrics(&self) -> &Arc<NodeMetrics> {
        &self.state.metrics
    }
}

/// An execution that waits for a consumer on the device.
struct Waiting {
    assignment: Arc<Assignment>,
    outcome: Outcome,
}

#[async_trait]
impl Product for Waiting {
    async fn release(&mut self) -> Result<()> {
        if let Outcome::OnDevice(run, computed) = &mut self.outcome {
            run.release(computed).await?;
            computed.gpu.metrics.baseline.record_output(computed.order.rows());
            computed.gpu.metrics.baseline.done();
        }
        Ok(())
    }

    fn into_streams(self: Box<Self>, fault: Option<ExecError>) -> Vec<SendableRecordBatchStream> {
        let Self { assignment, outcome } = *self;
        assignment.streams(async move {
            match (outcome, fault) {
                (Outcome::OnDevice(run, computed), Some(fault)) => {
                    drop(computed);
                    run.advance(Some(fault)).await?.into_batches().await
                }
                (outcome, _) => outcome.into_batches().await,
            }
        })
    }
}
