//! Where a result's work has run.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion_gpu_sort::{GpuAggregateExec, GpuSortExec, GpuWindowExec};

use crate::phase::{metric, sorts_of};

#[derive(Clone, Default)]
pub struct Placement {
    pub gpu_rows: usize,
    pub cpu_reason: Option<String>,
}

impl Placement {
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Self {
        let reason = |node: &Arc<dyn ExecutionPlan>| {
            node.downcast_ref()
                .and_then(GpuSortExec::cpu_reason)
                .or_else(|| node.downcast_ref().and_then(GpuWindowExec::cpu_reason))
                .or_else(|| node.downcast_ref().and_then(GpuAggregateExec::cpu_reason))
        };
        let gpu_rows = sorts_of(plan).into_iter().map(|sort| metric(sort, "gpu_rows")).sum();
        Self { gpu_rows, cpu_reason: sorts_of(plan).into_iter().find_map(reason) }
    }

    pub fn in_words(&self) -> String {
        match (self.gpu_rows, &self.cpu_reason) {
            (0, None) => "CPU: there was no sort, window or ordered aggregate for the GPU".into(),
            (0, Some(reason)) => format!("CPU: {reason}"),
            (_, None) => "GPU".into(),
            (_, Some(reason)) => format!("GPU, and in part CPU: {reason}"),
        }
    }
}
