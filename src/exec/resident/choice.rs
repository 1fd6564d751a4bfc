//! Decides whether an operator works from the device's copy of its input.

use std::sync::Arc;

use super::view::{Estimate, View};
use crate::device::fleet;
use crate::exec::cost::{CostModel, Workload};
use crate::exec::execution::Execution;
use crate::exec::gpu::GpuExecution;
use crate::exec::input::Input;
use crate::table::{InputSize, SizeEstimator};

/// An input that is not to be read.
pub struct ResidentInput {
    pub view: View,
    /// An estimate, of the rows that pass.
    pub size: InputSize,
}

impl ResidentInput {
    /// With `None` the operator reads its input as usual, and finds out for itself if there is no GPU.
    pub async fn choose(
        execution: &Arc<Execution>,
        input: &mut Input,
        workload: &dyn Workload,
        estimator: SizeEstimator,
        limit: Option<usize>,
    ) -> Option<(GpuExecution, Self)> {
        let (view, options) = (View::of(input.plan()).filter(|_| input.reads_all_partitions())?, &execution.options);
        if matches!(fleet::opened(options.device), Some(Err(_))) {
            return None;
        }
        let estimate = view.estimate(estimator).or(options.is_forced().then(Estimate::default))?;
        if !(CostModel { options, workload, side_by_side: 1 }).pays_if_resident(
            estimate.whole.rows,
            estimate.passing,
            limit,
        ) {
            return None;
        }
        // An attempt that is bound to fail would first push every other column off the device.
        let gpu = GpuExecution::open(execution).await.ok()?;
        let whole = InputSize { bytes: estimate.whole.uploaded_bytes, ..estimate.whole };
        (whole.footprint() <= gpu.client.device_limit().bytes).then_some((gpu, Self { view, size: estimate.passing }))
    }
}
