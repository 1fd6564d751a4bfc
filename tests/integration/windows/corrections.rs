//! The faults of DataFusion's windows. Each has one right answer on the device and on the CPU.
//!
//! Each test also shows that stock still gets it wrong. If that part fails, delete the correction in `src/corrections`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::{DictionaryArray, Int32Array, Int64Array};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::FutureExt;

use super::assert_placed_as;
use crate::harness::*;

/// The values of the last column, or the error.
async fn answer(session: &SessionContext, sql: &str) -> Result<(String, Outcome), String> {
    let outcome = AssertUnwindSafe(try_run(session, sql)).catch_unwind().await.map_err(|_| "a panic")?;
    let outcome = outcome.map_err(|error| error.to_string())?;
    Ok((outcome.last_column().join(" "), outcome))
}

/// The plugin without a GPU, also with one row in each batch, and with the windows left to DataFusion.
fn cpu_configs() -> [SessionConfig; 3] {
    [cpu_config(), cpu_config().with_batch_size(1), cpu_config().set_bool("gpu_sort.windows", false)]
}

async fn assert_right(sql: &str, expected: &str, configs: impl IntoIterator<Item = SessionConfig>) {
    for config in configs {
        let (values, outcome) = answer(&session(config.clone()), sql).await.unwrap_or_else(|it| panic!("{sql}: {it}"));
        assert_eq!(values, expected, "{sql}\n{}", outcome.plan_text());
        assert_placed_as(&outcome, &config);
    }
}

async fn assert_corrected_on_cpu(sql: &str, expected: &str) {
    assert_right(sql, expected, cpu_configs()).await;
    let of_stock = answer(&stock_session(), sql).await.map(|(values, _)| values);
    assert_ne!(of_stock.as_deref(), Ok(expected), "stock no longer needs the correction: {sql}");
    let switched_off = answer(&session(forced_config().set_bool("gpu_sort.enabled", false)), sql).await;
    assert_eq!(switched_off.map(|(values, _)| values), of_stock, "{sql}");
}

async fn assert_corrected(sql: &str, expected: &str) {
    assert_right(sql, expected, [forced_config()]).await;
    assert_corrected_on_cpu(sql, expected).await;
}

/// `window` over the rows `(id, x)`, whose `x` are `values` of the type `of`, in the order of `id`.
fn over(values: &str, of: &str, window: &str) -> String {
    let rows: Vec<_> = values.split(", ").zip(1..).map(|(x, id)| format!("({id}, {x})")).collect();
    let table = format!("SELECT id, arrow_cast(x, '{of}') AS x FROM (VALUES {}) v(id, x)", rows.join(", "));
    format!("SELECT id, {window} FROM ({table}) ORDER BY id")
}

#[tokio::test(flavor = "multi_thread")]
async fn lead_finds_its_row_past_a_gap_of_nulls() {
    for function in ["lead(x, 2, -1)", "lag(x, -2, -1)"] {
        let window = format!("{function} IGNORE NULLS OVER (ORDER BY id)");
        let sql = over("1, 2, 3, 4, NULL, NULL, 7, 8, NULL", "Int64", &window);
        assert_corrected(&sql, "3 4 7 8 8 8 -1 -1 -1").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_float_sum_forgets_the_values_that_have_left_its_frame() {
    let values = "'1e20', '1', '1', 'NaN', '2', '3', 'inf', NULL, '4', '5'";
    let of = |function| over(values, "Float64", &format!("{function}(x) OVER (ORDER BY id ROWS 1 PRECEDING)"));
    assert_corrected(&of("sum"), "1e20 1e20 2.0 NaN NaN 5.0 inf inf 4.0 9.0").await;
    assert_corrected(&of("avg"), "1e20 5e19 1.0 NaN NaN 2.5 inf inf 4.0 4.5").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_variance_forgets_them_too() {
    for function in ["var_pop(x)", "covar_pop(x, x)", "var_pop(x) FILTER (WHERE id > 0)"] {
        let window = format!("{function} OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING)");
        let sql = over("'1e20', '1', '3', 'NaN', '2', '6'", "Float64", &window);
        assert_corrected_on_cpu(&sql, "2.5e39 1.0 NaN NaN 4.0 0.0").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_bound_may_lie_beyond_the_type_of_its_key() {
    let count = |frame: &str| format!("count(*) OVER (ORDER BY x {frame})");
    for (values, of, frame, expected) in [
        ("120, 127, NULL", "Int8", "RANGE BETWEEN CURRENT ROW AND 10 FOLLOWING", "2 1 1"),
        ("0, 1, 9", "UInt64", "RANGE BETWEEN 9 PRECEDING AND 5 PRECEDING", "0 0 2"),
        ("-128, 0, 127, NULL", "Int8", "NULLS FIRST RANGE 200 PRECEDING", "1 2 2 1"),
        ("9223372036854775807, NULL", "Int64", "DESC NULLS FIRST RANGE 1 PRECEDING", "1 1"),
        (
            "9223372036854775807, NULL",
            "Timestamp(ns)",
            "RANGE BETWEEN CURRENT ROW AND INTERVAL '1 month' FOLLOWING",
            "1 1",
        ),
    ] {
        assert_corrected(&over(values, of, &count(frame)), expected).await;
    }
    let sql = over("1, 5, 6", "Dictionary(Int8, Int32)", &count("RANGE BETWEEN CURRENT ROW AND 1 FOLLOWING"));
    assert_corrected_on_cpu(&sql, "1 2 1").await;
    let sql = over(
        "120, 127, NULL",
        "Int8",
        "array_agg(id) FILTER (WHERE id > 1) OVER (ORDER BY x RANGE BETWEEN 0 PRECEDING AND 9 FOLLOWING)",
    );
    assert_corrected_on_cpu(&sql, "[2] [2] [3]").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_may_follow_by_any_number_of_rows() {
    for units in ["ROWS", "GROUPS"] {
        let frame = format!("OVER (ORDER BY id {units} BETWEEN 5 FOLLOWING AND 18446744073709551615 FOLLOWING)");
        for (function, expected) in [("sum(x)", "13 7 NULL"), ("last_value(x)", "7 7 NULL")] {
            let sql = over("1, 2, 3, 4, 5, 6, 7", "Int64", &format!("{function} {frame}"));
            assert_corrected(&format!("{sql} LIMIT 3"), expected).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_leaves_the_rows_that_a_window_looks_ahead_to() {
    let rows = "(SELECT value * 7 % 10 AS o FROM range(10))";
    let w = "OVER (ORDER BY o ROWS UNBOUNDED PRECEDING)";
    let next_two = "OVER (ORDER BY o ROWS BETWEEN CURRENT ROW AND 2 FOLLOWING)";
    for (query, expected) in [
        (format!("o, lag(o, -3, -1) {w} FROM {rows}"), "3 4"),
        (format!("o, lead(CASE WHEN o > 6 THEN o END) IGNORE NULLS {w} FROM {rows}"), "7 7"),
        (format!("o, lead(m, 2) {w} FROM (SELECT o, max(o) {next_two} AS m FROM {rows})"), "4 5"),
    ] {
        assert_corrected(&format!("SELECT {query} ORDER BY o LIMIT 2"), expected).await;
    }
    let pushed = run(&session(cpu_config()), &format!("SELECT o, lead(o, 3) {w} FROM {rows} ORDER BY o LIMIT 2")).await;
    assert!(pushed.plan_text().contains("TopK(fetch=5)"), "{}", pushed.plan_text());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_two_zeros_are_one_value() {
    for of in ["Float16", "Float32", "Float64"] {
        for (window, expected) in [
            ("rank() OVER (ORDER BY x)", "2 2 2 5 1"),
            ("row_number() OVER (ORDER BY x DESC, id)", "2 3 4 1 5"),
            ("count(*) OVER (PARTITION BY x)", "3 3 3 1 1"),
            ("count(DISTINCT x) OVER (ORDER BY id ROWS 2 PRECEDING)", "1 1 1 2 3"),
        ] {
            assert_corrected(&over("-0.0, 0.0, -0.0, 1.0, -1.0", of, window), expected).await;
        }
    }
    let window = "count(*) OVER (ORDER BY x DESC RANGE BETWEEN CURRENT ROW AND 1 FOLLOWING)";
    assert_corrected(&over("-0.0, 0.0, 1.0", "Float64", window), "2 2 3").await;
    // The values keep their bits.
    let sql = over("-0.0, 0.0", "Float64", "first_value(x) OVER (PARTITION BY x ORDER BY id)");
    assert_corrected(&sql, "-0.0 -0.0").await;
}

const LARGEST: &str = "9223372036854775807";

#[tokio::test(flavor = "multi_thread")]
async fn a_sum_that_does_not_fit_its_type_is_an_error() {
    let nines = |digits| format!("'{0}', '{0}'", "9".repeat(digits));
    for (values, of, function) in [
        (format!("{LARGEST}, 1"), "Int64", "sum(x)"),
        (format!("-{LARGEST}, -2"), "Int64", "sum(DISTINCT x)"),
        (format!("{LARGEST}, {LARGEST}, 2"), "UInt64", "sum(x)"),
        (format!("{LARGEST}, 1"), "Duration(s)", "sum(x)"),
        ("'2147483647 months', '1 month'".into(), "Interval(MonthDayNano)", "sum(x)"),
        (nines(9), "Decimal32(9, 0)", "sum(x)"),
        (nines(38), "Decimal128(38, 0)", "sum(x)"),
        (nines(76), "Decimal256(76, 0)", "sum(x)"),
    ] {
        for frame in ["", "ORDER BY id", "ORDER BY id ROWS 2 PRECEDING", "ORDER BY id RANGE 2 PRECEDING"] {
            let sql = over(&values, of, &format!("{function} OVER ({frame})"));
            for config in cpu_configs().into_iter().chain([forced_config()]) {
                let error = answer(&session(config), &sql).await.err().unwrap_or_else(|| panic!("{sql} has wrapped"));
                assert!(error.contains("the window function sum overflows"), "{sql}: {error}");
            }
            assert!(answer(&stock_session(), &sql).await.is_ok(), "stock no longer needs the correction: {sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sum_that_fits_is_right_however_large_its_parts() {
    let values = format!("{LARGEST}, 9223372036854775806, -{LARGEST}, -{LARGEST}, -2");
    for (window, expected) in [
        ("sum(x) OVER ()", "-3 -3 -3 -3 -3"),
        ("sum(DISTINCT x) OVER ()", &["9223372036854775804"; 5].join(" ")),
        (
            "sum(x) OVER (ORDER BY id RANGE BETWEEN UNBOUNDED PRECEDING AND 2 FOLLOWING)",
            "9223372036854775806 -1 -3 -3 -3",
        ),
    ] {
        let configs = cpu_configs().into_iter().chain([forced_config()]);
        assert_right(&over(&values, "Int64", window), expected, configs).await;
    }
    let sql = over(&format!("{LARGEST}, {LARGEST}"), "Duration(ns)", "CAST(avg(x) OVER () AS BIGINT)");
    assert_corrected(&sql, &format!("{LARGEST} {LARGEST}")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bound_in_a_repeated_hour_is_found() {
    let times = "'2024-01-01 00:00:00', '2024-11-04 01:30:00'";
    let window = "sum(CASE id WHEN 1 THEN 100 ELSE 1 END) OVER (ORDER BY x RANGE INTERVAL '1 day' PRECEDING)";
    assert_corrected(&over(times, r#"Timestamp(s, "America/New_York")"#, window), "100 1").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_row_may_have_an_earlier_bound() {
    let times = "'2023-02-28 12:00:00', '2023-03-30 23:00:00', '2023-03-31 01:00:00'";
    let window = "count(*) OVER (ORDER BY x RANGE INTERVAL '1 month' PRECEDING)";
    assert_corrected(&over(times, "Timestamp(s)", window), "1 1 3").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bound_between_two_ticks_takes_in_no_further_row() {
    let window = "count(*) OVER (ORDER BY x RANGE INTERVAL '1500 milliseconds' PRECEDING)";
    assert_corrected(&over("10, 11, 12", "Timestamp(s)", window), "1 2 2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_null_among_the_values_of_a_dictionary_is_ignored_too() {
    let values = DictionaryArray::new(Int32Array::from(vec![0, 1, 0]), Arc::new(Int64Array::from(vec![Some(7), None])));
    let rows = batch(vec![Arc::new(Int64Array::from(vec![1, 2, 3])), Arc::new(values)]);
    for (session, is_right) in
        [(session(forced_config()), true), (session(cpu_config()), true), (stock_session(), false)]
    {
        register(&session, "t", vec![vec![rows.clone()]]);
        let outcome = run(&session, "SELECT lag(c1) IGNORE NULLS OVER (ORDER BY c0) FROM t ORDER BY c0").await;
        assert_eq!(outcome.last_column() == ["NULL", "7", "7"], is_right);
    }
}
