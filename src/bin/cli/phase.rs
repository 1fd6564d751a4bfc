//! How far a running plan has got, by its metrics. The Python package shows it too.

#![allow(dead_code, reason = "each program uses a part")]

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_gpu_sort::{GpuSortExec, GpuWindowExec};

type Plan = Arc<dyn ExecutionPlan>;

/// Of the last sort that rows have reached.
pub struct Progress {
    sort: Plan,
    pub phase: &'static str,
    pub rows_in: usize,
    pub rows_out: usize,
}

impl Progress {
    pub fn of(plan: &Plan) -> Option<Self> {
        sorts_of(plan).into_iter().find_map(|sort| {
            let total = |name| metric(sort, name);
            let (rows_in, rows_out) = (total("input_rows").max(total("cpu_rows")), total("output_rows"));
            let phase = match () {
                _ if rows_out > 0 => "returning rows",
                _ if total("cpu_rows") > 0 => "sorting on the CPU",
                _ if total("upload_time") > 0 => "sorting on the GPU",
                _ if total("spill_count") > 0 => "reading and spilling",
                _ => "reading",
            };
            (rows_in > 0).then(|| Self { sort: Arc::clone(sort), phase, rows_in, rows_out })
        })
    }

    /// The rows in and out, as a share of those that are expected.
    pub fn share(&self) -> Option<f64> {
        let statistics =
            StatisticsContext::new().compute(self.sort.children()[0].as_ref(), &StatisticsArgs::new()).ok()?;
        let expected = self.rows_in.max(*statistics.num_rows.get_value()?);
        let returned = expected.min(self.sort.fetch().unwrap_or(usize::MAX));
        Some((self.rows_in + self.rows_out) as f64 / (expected + returned) as f64)
    }
}

/// Consumers before their inputs.
pub fn sorts_of(plan: &Plan) -> Vec<&Plan> {
    let ours = Some(plan).filter(|node| node.is::<GpuSortExec>() || node.is::<GpuWindowExec>());
    ours.into_iter().chain(plan.children().into_iter().flat_map(sorts_of)).collect()
}

pub fn gpu_rows(plan: &Plan) -> usize {
    sorts_of(plan).into_iter().map(|sort| metric(sort, "gpu_rows")).sum()
}

/// The set's own sum would round a time of zero up.
fn metric(node: &Plan, name: &str) -> usize {
    let metrics = node.metrics().unwrap_or_default();
    metrics.iter().map(|metric| metric.value()).filter(|value| value.name() == name).map(|value| value.as_usize()).sum()
}
