//! The line on a terminal that shows how far a running plan has got. The Python package draws it too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_gpu_sort::{GpuAggregateExec, GpuSortExec, GpuWindowExec};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

type Plan = Arc<dyn ExecutionPlan>;

/// Shorter work shows nothing.
const FIRST_DRAW: Duration = Duration::from_millis(500);
const WITH_BAR: &str = "[{bar:24}] {percent:>3}%  {elapsed}  {wide_msg}";
const WITHOUT_BAR: &str = "{elapsed}  {wide_msg}";

/// It is erased when dropped.
pub struct ProgressLine {
    start: Instant,
    bar: Option<ProgressBar>,
}

impl ProgressLine {
    pub fn start() -> Self {
        Self { start: Instant::now(), bar: None }
    }

    /// Shows the last sort, window or aggregate of `plan` that rows have reached.
    pub fn draw(&mut self, plan: Option<&Plan>) {
        let elapsed = self.start.elapsed();
        if elapsed < FIRST_DRAW {
            return;
        }
        let new_bar = || ProgressBar::no_length().with_elapsed(elapsed).with_finish(ProgressFinish::AndClear);
        let bar = self.bar.get_or_insert_with(new_bar);
        let sort = plan.into_iter().flat_map(sorts_of).find(|sort| rows_in(sort) > 0);
        let total = sort.and_then(rows_in_and_out);
        if let Ok(style) = ProgressStyle::with_template(if total.is_some() { WITH_BAR } else { WITHOUT_BAR }) {
            bar.set_style(style.progress_chars("#."));
        }
        let Some(sort) = sort else { return bar.set_message("working") };
        let rows_out = metric(sort, "output_rows");
        bar.update(|state| {
            state.set_len(total.unwrap_or(0) as u64);
            state.set_pos((rows_in(sort) + rows_out) as u64);
        });
        bar.set_message(format!("{} rows in, {}, {rows_out} rows out", rows_in(sort), phase(sort)));
    }
}

fn rows_in(sort: &Plan) -> usize {
    metric(sort, "input_rows").max(metric(sort, "cpu_rows"))
}

/// What the two will add up to, if the input's statistics say.
fn rows_in_and_out(sort: &Plan) -> Option<usize> {
    let statistics = StatisticsContext::new().compute(sort.children()[0].as_ref(), &StatisticsArgs::new()).ok()?;
    let expected = rows_in(sort).max(*statistics.num_rows.get_value()?);
    Some(expected.saturating_add(expected.min(sort.fetch().unwrap_or(usize::MAX))))
}

fn phase(sort: &Plan) -> &'static str {
    let phases = [
        ("output_rows", "returning rows"),
        ("cpu_rows", "sorting on the CPU"),
        ("upload_time", "sorting on the GPU"),
        ("spill_count", "reading and spilling"),
    ];
    phases.into_iter().find(|(name, _)| metric(sort, name) > 0).map_or("reading", |(_, phase)| phase)
}

/// Consumers before their inputs.
pub fn sorts_of(plan: &Plan) -> Vec<&Plan> {
    let ours = Some(plan)
        .filter(|node| node.is::<GpuSortExec>() || node.is::<GpuWindowExec>() || node.is::<GpuAggregateExec>());
    ours.into_iter().chain(plan.children().into_iter().flat_map(sorts_of)).collect()
}

/// The set's own sum would round a time of zero up.
pub fn metric(node: &Plan, name: &str) -> usize {
    let metrics = node.metrics().unwrap_or_default();
    metrics.iter().map(|metric| metric.value()).filter(|value| value.name() == name).map(|value| value.as_usize()).sum()
}
