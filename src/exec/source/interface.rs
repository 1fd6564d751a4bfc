//! What the driver asks of a source.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;

use super::request::TableRequest;
use crate::exec::cost::Workload;
use crate::exec::execution::{ExecError, ExecResult, Execution, GpuExecution};
use crate::table::{DeviceTable, InputSize};

/// The input of one execution. The driver calls the methods in the order in which they stand here.
///
/// Until [`Self::release`], a source can still give all its rows as batches. So a fault on the device loses none.
#[async_trait]
pub trait Source: Send {
    /// Opens the GPU if `workload` gains by it, and declines if not.
    async fn choose(
        &mut self,
        execution: &Arc<Execution>,
        request: &TableRequest,
        workload: &dyn Workload,
    ) -> ExecResult<GpuExecution>;

    /// The table that the request describes, or `None` if there are no rows. After an error, its device memory is free.
    async fn load(&mut self, gpu: &GpuExecution, request: &TableRequest) -> ExecResult<Option<Arc<DeviceTable>>>;

    /// What has been loaded. The bytes may be an estimate.
    fn size(&self) -> InputSize;

    /// The result is on its way to the consumer, so the source may free its copy of the rows, and counts them as the GPU's.
    /// If the table `keeps_input`, their memory stays charged until the source is dropped.
    async fn release(&mut self, gpu: &GpuExecution, keeps_input: bool) -> Result<()>;
}

/// A source that can do without reading its plan as batches, though it may have to give way to that.
pub trait Shortcut: Source {
    /// A plan that yields all the rows, with the properties of the operator's input. `fault` is set if the device has failed.
    fn into_plan(self: Box<Self>, fault: Option<ExecError>) -> Result<Arc<dyn ExecutionPlan>>;
}
