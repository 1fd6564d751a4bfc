//! `GpuWindowExec`.

mod calendar;
mod cases;
mod corrections;
mod plans;
mod property;
mod reference;
mod room;
mod values;

use datafusion::prelude::SessionConfig;

use crate::harness::*;

/// No stock window is left, and the device has computed ours.
#[track_caller]
fn assert_on_device(outcome: &Outcome) {
    let (plan, windows) = (outcome.plan_text(), outcome.windows());
    assert!(!windows.is_empty() && !plan.contains("WindowAggExec"), "{plan}");
    for window in windows {
        assert!(metric_of(window, "gpu_rows") > 0 && metric_of(window, "cpu_rows") == 0, "{plan}");
    }
}

/// On the device if `config` forces that, and otherwise on the CPU.
#[track_caller]
fn assert_placed_as(outcome: &Outcome, config: &SessionConfig) {
    if is_forced(config) { assert_on_device(outcome) } else { assert_eq!(outcome.metric("gpu_rows"), 0) }
}
