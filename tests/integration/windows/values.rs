//! Values that the random windows do not draw.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array, Int64Array};
use datafusion::arrow::datatypes::Float64Type;

use super::{assert_on_device, run_unordered};
use crate::harness::*;

async fn float_sums(values: Vec<f64>, frame: &str) -> Vec<f64> {
    let (session, ids) = (session(forced_config()), Int64Array::from_iter_values(0..values.len() as i64));
    register(&session, "t", vec![vec![batch(vec![Arc::new(ids), Arc::new(Float64Array::from(values))])]]);
    let outcome = run(&session, &format!("SELECT sum(c1) OVER (ORDER BY c0 {frame}) FROM t ORDER BY c0")).await;
    assert_on_device(&outcome);
    outcome.batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Float64Type>().values().to_vec()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_float_sum_forgets_the_values_that_have_left_its_frame() {
    let sums = float_sums(vec![1e20, 1.0, 1.0, f64::NAN, 2.0, 3.0], "ROWS 1 PRECEDING").await;
    assert_eq!(format!("{sums:?}"), "[1e20, 1e20, 2.0, NaN, NaN, 5.0]");
}

#[tokio::test(flavor = "multi_thread")]
async fn running_float_sums_repeat_and_keep_to_the_stated_bound() {
    // Multiples of 2^-40, so that integers give the exact sums.
    let units: Vec<i128> = (0..20_000i128).map(|row| (row * row * 7919 % 1_000_003 - 500_000) << (row % 33)).collect();
    let values: Vec<f64> = units.iter().map(|&units| units as f64 / 2f64.powi(40)).collect();
    let sums = float_sums(values.clone(), "").await;
    assert_eq!(sums, float_sums(values, "").await);
    let (mut exact, mut magnitudes) = (0, 0);
    for (units, sum) in units.iter().zip(sums) {
        (exact, magnitudes) = (exact + units, magnitudes + units.abs());
        assert!(((sum * 2f64.powi(40)) as i128 - exact).abs() as f64 <= 2e-14 * magnitudes as f64);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ranges_of_time_follow_the_calendar() {
    let session = session(forced_config());
    let day = "CAST(CAST(19000 + id * 7 % 400 AS INT) AS DATE)";
    let time = "to_timestamp_seconds(1679000000 + id * 7919 % 211 * 21600)";
    let zoned = format!("{time} AT TIME ZONE 'UTC' AT TIME ZONE 'Europe/Berlin'");
    for (key, before, after) in [
        (day, "3 days", "1 day"),
        (day, "1 month", "36 hours"),
        (time, "2 days", "90 minutes"),
        (time, "1500 milliseconds", "7 days"),
        (&zoned, "1 day", "5 hours"),
    ] {
        for direction in ["ASC", "DESC"] {
            let frame = format!("RANGE BETWEEN INTERVAL '{before}' PRECEDING AND INTERVAL '{after}' FOLLOWING");
            let sql =
                format!("SELECT id, sum(id) OVER (PARTITION BY id % 2 ORDER BY {key} {direction} {frame}) FROM t");
            assert_on_device(&run_unordered(&session, 1000, &sql).await);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_are_those_of_the_stock_nodes() {
    let (session, stock) = (session(forced_config()), stock_session());
    [&session, &stock].into_iter().for_each(|session| register_sample(session, 100));
    for function in
        ["avg(CAST(repeat('9', 36) || CAST(id % 10 AS TEXT) AS DECIMAL(38, 0)))", "sum(1 / (id - 50))", "ntile(0)"]
    {
        let sql = format!("SELECT {function} OVER (PARTITION BY k ORDER BY id) FROM t");
        let cause = async |session| try_run(session, &sql).await.err().unwrap().find_root().to_string();
        assert_eq!(cause(&session).await, cause(&stock).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_values_are_taken_on_the_host() {
    let sql = "SELECT id, lag(long) OVER w, max(long) OVER w, lead(long, 2, 'none') OVER w \
               FROM (SELECT id, k, repeat(s, 100) AS long FROM t) WINDOW w AS (PARTITION BY k ORDER BY id)";
    let outcome = run_unordered(&session(forced_config()), 400, sql).await;
    assert_on_device(&outcome);
    assert!(outcome.metric("downloaded_bytes") < 400 * 50);
}
