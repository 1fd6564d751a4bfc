//! `GpuWindowExec`.

mod calendar;
mod cases;
mod corrections;
mod plans;
mod property;
mod reference;
mod room;
mod values;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_gpu_sort::GpuSortOptions;

use crate::harness::*;

/// Runs a query over [`register_sample`] whose rows may come in any order, and compares them with stock's.
async fn run_unordered(session: &SessionContext, rows: usize, sql: &str) -> Outcome {
    let stock = stock_session();
    for session in [session, &stock] {
        session.deregister_table("t").unwrap();
        register_sample(session, rows);
    }
    let outcome = run(session, sql).await;
    outcome.assert_same_rows_in_any_order(&run(&stock, sql).await);
    outcome
}

/// No stock window is left, and the device has computed ours.
#[track_caller]
fn assert_on_device(outcome: &Outcome) {
    let (plan, windows) = (outcome.plan_text(), outcome.windows());
    assert!(
        !windows.is_empty() && !plan.contains("WindowAggExec") && !plan.contains("AggregateExec: mode=Partial, gby=[k"),
        "{plan}"
    );
    for window in windows {
        assert!(metric_of(window, "gpu_rows") > 0 && metric_of(window, "cpu_rows") == 0, "{plan}");
    }
}

/// On the device if `config` forces that, and otherwise on the CPU.
#[track_caller]
fn assert_placed_as(outcome: &Outcome, config: &SessionConfig) {
    if is_forced(config) { assert_on_device(outcome) } else { assert_eq!(outcome.metric("gpu_rows"), 0) }
}

fn is_forced(config: &SessionConfig) -> bool {
    config.options().extensions.get::<GpuSortOptions>().unwrap().min_rows == Some(0)
}
