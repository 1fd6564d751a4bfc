//! Values that the random windows do not draw.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array, Int64Array};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::prelude::SessionConfig;

use super::{assert_on_device, assert_placed_as};
use crate::harness::*;

async fn running_sums(values: Vec<f64>, config: &SessionConfig) -> Vec<f64> {
    let (session, ids) = (session(config.clone()), Int64Array::from_iter_values(0..values.len() as i64));
    register(&session, "t", vec![vec![batch(vec![Arc::new(ids), Arc::new(Float64Array::from(values))])]]);
    let outcome = run(&session, "SELECT sum(c1) OVER (ORDER BY c0) FROM t ORDER BY c0").await;
    assert_placed_as(&outcome, config);
    outcome.batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Float64Type>().values().to_vec()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn running_float_sums_repeat_and_keep_to_the_stated_bound() {
    // Multiples of 2^-40, so that integers give the exact sums.
    let units: Vec<i128> = (0..20_000i128).map(|row| (row * row * 7919 % 1_000_003 - 500_000) << (row % 33)).collect();
    let values: Vec<f64> = units.iter().map(|&units| units as f64 / 2f64.powi(40)).collect();
    for config in [forced_config(), cpu_config()] {
        let sums = running_sums(values.clone(), &config).await;
        assert_eq!(sums, running_sums(values.clone(), &config).await);
        let (mut exact, mut magnitudes) = (0, 0);
        for (units, sum) in units.iter().zip(sums) {
            (exact, magnitudes) = (exact + units, magnitudes + units.abs());
            assert!(((sum * 2f64.powi(40)) as i128 - exact).abs() as f64 <= 2e-14 * magnitudes as f64);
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
