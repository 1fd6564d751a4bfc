//! `GpuAggregateExec`.

mod cases;
mod corrections;
mod plans;
mod property;
mod reference;
mod room;
mod values;

use datafusion::prelude::SessionConfig;

use crate::harness::*;

/// The device has computed each of our aggregates, and there is one.
#[track_caller]
fn assert_on_device(outcome: &Outcome) {
    let (plan, nodes) = (outcome.plan_text(), outcome.aggregates());
    assert!(!nodes.is_empty(), "{plan}");
    for node in nodes {
        assert!(metric_of(node, "gpu_rows") > 0 && metric_of(node, "cpu_rows") == 0, "{plan}");
    }
}

/// On the device if `config` forces that, and otherwise on the CPU.
#[track_caller]
fn assert_placed_as(outcome: &Outcome, config: &SessionConfig) {
    if is_forced(config) { assert_on_device(outcome) } else { assert_eq!(outcome.metric("gpu_rows"), 0) }
}

/// The last column of `sql` is `expected` on the device, on the CPU, and with the aggregates left to DataFusion.
async fn assert_answer(sql: &str, expected: &str) {
    for config in [forced_config(), cpu_config(), cpu_config().set_bool("gpu_sort.aggregates", false)] {
        let outcome = run(&session(config.clone()), sql).await;
        assert_eq!(outcome.last_column().join(" "), expected, "{sql}\n{}", outcome.plan_text());
        assert_placed_as(&outcome, &config);
    }
}

/// `functions` of the rows `(id, x)`, whose `x` are `values` of the type `of`.
fn over(values: &str, of: &str, functions: &str) -> String {
    let rows: Vec<_> = values.split(", ").zip(1..).map(|(x, id)| format!("({id}, {x})")).collect();
    format!(
        "SELECT {functions} FROM (SELECT id, arrow_cast(x, '{of}') AS x FROM (VALUES {}) v(id, x))",
        rows.join(", ")
    )
}
