//! What one execution has to compute, and its two ways out of a single pass.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlanProperties;

use super::fallback::{fall_back, start_over_in_parts};
use super::operator::{InParts, Operator, Remainder};
use super::parts::RunInParts;
use crate::exec::download::Output;
use crate::exec::execution::{ExecError, Execution, GpuExecution};
use crate::exec::memory::CloseOnDrop;
use crate::exec::runtime::Batches;
use crate::exec::source::{Backlog, HostInput, TableRequest};

/// An operator, and the partitions of its input and of its output that one execution handles.
pub struct Assignment {
    pub execution: Arc<Execution>,
    pub operator: Arc<dyn Operator>,
    pub request: Arc<TableRequest>,
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
    close_account: Arc<CloseOnDrop>,
}

impl Assignment {
    pub fn new(execution: Arc<Execution>, operator: Arc<dyn Operator>, outputs: Range<usize>) -> Result<Self> {
        let inputs = match operator.mixes_partitions() {
            true => 0..operator.stock().input().output_partitioning().partition_count(),
            false => outputs.clone(),
        };
        let request = Arc::new(operator.request()?);
        let close_account = Arc::new(CloseOnDrop(Arc::clone(&execution.account)));
        Ok(Self { execution, operator, request, inputs, outputs, close_account })
    }

    /// The node's output partitions, which `work` ends in.
    pub fn streams(
        &self,
        work: impl Future<Output = Result<Vec<Batches>>> + Send + 'static,
    ) -> Vec<SendableRecordBatchStream> {
        let schema = self.operator.stock().top().schema();
        self.execution.streams(schema, self.outputs.len(), Arc::clone(&self.close_account), work)
    }

    pub fn output(&self) -> Result<Output> {
        Arc::clone(&self.operator).output(&self.request)
    }

    pub fn fall_back(&self, cause: ExecError, input: HostInput) -> Result<Vec<Batches>> {
        let remainder = Remainder { cause, backlog: Backlog::default(), stock: self.operator.stock().clone() };
        fall_back(&self.execution, self.outputs.clone(), remainder, input)
    }

    pub fn in_parts(&self, gpu: GpuExecution, mut input: HostInput, cause: Option<ExecError>) -> Result<Vec<Batches>> {
        match Arc::clone(&self.operator).in_parts(&gpu, &self.request, &mut input, cause) {
            Ok(InParts::Own(parts)) => {
                Ok(vec![RunInParts { parts, gpu, input, output: self.output()? }.into_batches()])
            }
            Ok(InParts::Nodes(nodes)) => start_over_in_parts(&self.execution, self.outputs.clone(), &nodes, input),
            Err(cause) => self.fall_back(cause, input),
        }
    }
}
