//! `GpuWindowExec`.

mod cases;
mod plans;
mod property;
mod reference;
mod room;
mod values;

use datafusion::prelude::SessionContext;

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
