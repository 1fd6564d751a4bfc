//! As-of joins from Rust and SQL. `python/tests/test_as_of.py` compares every option with pandas.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext, col};
use datafusion_gpu_sort::GpuSortOptions;
use datafusion_gpu_sort::as_of::{AsOf, AsOfJoinExt, Strategy};
use datafusion_gpu_sort::compute::Sorter;
use rand::prelude::*;

use crate::harness::*;

async fn outcome_of(session: &SessionContext, frame: DataFrame) -> Outcome {
    execute(session, frame.create_physical_plan().await.unwrap()).await.unwrap()
}

#[track_caller]
fn assert_placed_as(outcome: &Outcome, config: &SessionConfig) {
    let (plan, on_device) = (outcome.plan_text(), outcome.windows().iter().any(|it| metric_of(*it, "gpu_rows") > 0));
    assert_eq!(
        on_device && outcome.metric("cpu_rows") == 0 && !plan.contains("WindowAggExec"),
        is_forced(config),
        "{plan}"
    );
}

fn joined_in_memory(
    config: &SessionConfig,
    left: &[RecordBatch],
    right: &[RecordBatch],
    how: &AsOf,
) -> Vec<RecordBatch> {
    let sorter = Sorter::new(config.options().extensions.get::<GpuSortOptions>().unwrap().clone());
    let joined = sorter.join_asof(left, right, how).unwrap();
    assert_eq!(sorter.cpu_reason().is_none(), is_forced(config));
    joined
}

/// A key and a time for each row.
type Rows = Vec<(Option<i64>, Option<i64>)>;

/// The columns are a row's number, its key, its time, and a value that is sometimes null.
fn batches_of(rows: &Rows, time_type: &DataType) -> Vec<RecordBatch> {
    let (keys, times): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
    let ids = 0..rows.len() as i64;
    let whole = batch(vec![
        Arc::new(Int64Array::from_iter_values(ids.clone())),
        Arc::new(Int64Array::from(keys)),
        cast(&Int64Array::from(times), time_type).unwrap(),
        Arc::new(Int64Array::from_iter(ids.map(|id| Some(id).filter(|id| id % 3 > 0)))),
    ]);
    (0..rows.len()).step_by(7).map(|first| whole.slice(first, 7.min(rows.len() - first))).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn random_joins_equal_their_definition() {
    for seed in seeds(60) {
        let random = &mut StdRng::seed_from_u64(seed);
        let time_type = [DataType::Int64, DataType::Float64, DataType::Decimal128(22, 2)].choose(random).unwrap();
        let extremes = [i64::MIN, i64::MIN + 1, -1, 0, i64::MAX - 1, i64::MAX];
        let is_extreme = *time_type != DataType::Float64 && random.random_bool(0.3);
        let [left, right]: [Rows; 2] = [(); 2].map(|()| {
            let count = random.random_range(1..40);
            let row = |_| {
                let time = if is_extreme { *extremes.choose(random).unwrap() } else { random.random_range(-9..9) };
                (Some(random.random_range(0..4)).filter(|&key| key > 0), random.random_bool(0.9).then_some(time))
            };
            (0..count).map(row).collect()
        });
        let strategy = *[Strategy::Backward, Strategy::Forward, Strategy::Nearest].choose(random).unwrap();
        let (has_key, is_exact, tolerance) =
            (random.random(), random.random(), *[None, Some(0), Some(2)].choose(random).unwrap());
        let mut how = AsOf::on("c2").strategy(strategy).allow_exact_matches(is_exact);
        how = if has_key { how.by("c1") } else { how };
        how = tolerance.into_iter().fold(how, |how, tolerance| how.tolerance(tolerance as f64 + 0.009));

        let match_of = |&(key, time): &(Option<i64>, Option<i64>)| {
            let candidates = right.iter().zip(0i64..).filter_map(|(&(other_key, other_time), row)| {
                let ahead = i128::from(other_time?) - i128::from(time?);
                let is_forward = ahead > 0 || (ahead == 0 && strategy == Strategy::Forward);
                let fits = (!has_key || key? == other_key?)
                    && (is_exact || ahead != 0)
                    && tolerance.is_none_or(|tolerance| ahead.abs() <= tolerance)
                    && strategy != if is_forward { Strategy::Backward } else { Strategy::Forward };
                fits.then_some((ahead.abs(), is_forward, if is_forward { row } else { -row }))
            });
            candidates.min().map(|(_, _, row)| row.abs())
        };
        let matches: Int64Array = left.iter().map(match_of).collect();
        let values: Int64Array = matches.iter().map(|row| row.filter(|row| row % 3 > 0)).collect();
        let expected = [matches, values].map(|column| Arc::new(column) as ArrayRef);
        let [left, right] = [left, right].map(|rows| batches_of(&rows, time_type));

        for config in [forced_config(), cpu_config()] {
            let joined = joined_in_memory(&config, &left, &right, &how);
            let names = ["c0_right", "c3_right"].map(|name| joined[0].schema().index_of(name).unwrap());
            assert_same_columns(
                &names.map(|column| whole_column(&joined, column)),
                &expected,
                &format!("seed {seed}: {how:?}"),
            );

            let session = session(config.clone().with_target_partitions(1 + seed as usize % 3));
            let [left, right] = [&left, &right].map(|batches| session.read_batches(batches.clone()).unwrap());
            let joined = left.join_asof(right, &how).unwrap().sort_by(vec![col("c0")]).unwrap();
            let outcome = outcome_of(&session, joined.select_columns(&["c0_right", "c3_right"]).unwrap()).await;
            assert_same_columns(
                &outcome.columns(),
                &expected,
                &format!("seed {seed}: {how:?}\n{}", outcome.plan_text()),
            );
            assert_placed_as(&outcome, &config);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_that_does_not_fit_the_device_goes_in_parts() {
    let rows: Rows = (0..20_000).map(|row| (Some(row % 41), Some(row * 7919 % 3001))).collect();
    let rows = [batch((0..4).map(|column| whole_column(&batches_of(&rows, &DataType::Int64), column)).collect())];
    let how = AsOf::on("c2").by("c1").strategy(Strategy::Nearest).allow_exact_matches(false).tolerance(40);
    let session = session(forced_config().set_str("gpu_sort.device_memory_limit", "1M"));
    let frame = session.read_batches(rows.clone()).unwrap();
    let outcome = outcome_of(&session, frame.clone().join_asof(frame, &how).unwrap()).await;
    assert!(
        outcome.metric("downloaded_bytes") > 40_000 * 80 && outcome.metric("cpu_rows") == 0,
        "{}",
        outcome.plan_text()
    );
    let expected = joined_in_memory(&cpu_config(), &rows, &rows, &how);
    let expected: Vec<_> = (0..expected[0].num_columns()).map(|column| whole_column(&expected, column)).collect();
    assert_same_columns(&in_order(&outcome.columns()), &expected, "in parts");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_of_the_right_side_decides_its_ties() {
    let session = session(forced_config());
    let left = session.sql("SELECT 5 AS t").await.unwrap();
    let right =
        session.sql("SELECT * FROM (VALUES (5, 2, 'b'), (5, 3, 'c'), (5, 1, 'a')) v(t, version, s)").await.unwrap();
    for (strategy, expected) in [(Strategy::Backward, "c"), (Strategy::Forward, "a")] {
        let sorted = right.clone().sort_by(vec![col("version")]).unwrap();
        let joined = left.clone().join_asof(sorted, &AsOf::on("t").strategy(strategy)).unwrap();
        assert_eq!(
            joined.schema().columns().iter().map(|it| it.name.as_str()).collect::<Vec<_>>(),
            ["t", "version", "s"]
        );
        assert_eq!(outcome_of(&session, joined).await.last_column(), [expected]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nan_matches_nothing_and_the_zeros_are_equal() {
    let times = |times: Vec<f64>| batch(vec![Arc::new(Float64Array::from(times))]);
    let left = times(vec![f64::NAN, -0.0, f64::INFINITY, -f64::NAN]);
    let right = times(vec![-f64::NAN, 0.0, f64::INFINITY, f64::NAN]);
    let how = AsOf::on("c0").tolerance(1.0);
    let right = batch(vec![right.column(0).clone(); 2]);
    for config in [forced_config(), cpu_config()] {
        let joined = joined_in_memory(&config, std::slice::from_ref(&left), std::slice::from_ref(&right), &how);
        let expected = Arc::new(Float64Array::from(vec![None, Some(0.0), Some(f64::INFINITY), None]));
        assert_same_columns(&[whole_column(&joined, 1)], &[expected], "in memory");
    }

    let session = session(forced_config());
    let right = session.read_batch(right).unwrap();
    let joined = session.read_batch(left).unwrap().join_asof(right, &how).unwrap().sort_by(vec![col("c0")]).unwrap();
    assert_eq!(outcome_of(&session, joined).await.last_column(), ["NULL", "0.0", "inf", "NULL"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn types_that_do_not_fit_are_an_error_that_names_both_columns() {
    let session = session(cpu_config());
    let frame = session
        .sql("SELECT 1 AS n, 'x' AS s, now() AT TIME ZONE 'UTC' AS zoned, DATE '2020-01-01' AS day")
        .await
        .unwrap();
    for (how, message) in [
        (AsOf::on_columns("n", "day"), "'n' (Int64) with the right side's 'day' (Date32)"),
        (AsOf::on_columns("day", "zoned"), "'day' (Date32) with the right side's 'zoned'"),
        (AsOf::on("s"), "'s' (Utf8) as times"),
        (AsOf::on("n").by_columns("s", "n"), "'s' (Utf8) with the right side's 'n' (Int64) as keys"),
        (AsOf::on("day").tolerance(1), "must be a duration"),
        (AsOf::on("day").tolerance(ScalarValue::new_interval_mdn(1, 0, 0)), "must be a duration"),
        (AsOf::on("n").tolerance(-1), "must be a number of 0 or more"),
        (AsOf::on("time"), "time"),
    ] {
        let error = frame.clone().join_asof(frame.clone(), &how).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

const TABLES: &str = "WITH l(k, t) AS (VALUES ('a', 1), ('a', 5), ('b', 5), (NULL, 5)), \
    r(k, t, v) AS (VALUES ('a', 5, 'a5'), ('a', 3, 'a3'), ('a', 7, NULL), ('b', 6, 'b6'), (NULL, 4, 'n4'))";

#[tokio::test(flavor = "multi_thread")]
async fn sql_takes_the_join_in_parentheses() {
    for (from, expected) in [
        ("(l ASOF JOIN r MATCH_CONDITION (l.t >= r.t) ON l.k = r.k)", "NULL a5 NULL NULL"),
        ("(l ASOF JOIN r MATCH_CONDITION (r.t < l.t) ON r.k = l.k)", "NULL a3 NULL NULL"),
        ("(l ASOF JOIN r MATCH_CONDITION (l.t <= r.t) USING (k))", "a3 a5 b6 NULL"),
        ("(l ASOF JOIN r MATCH_CONDITION (l.t < r.t) USING (k))", "a3 NULL b6 NULL"),
        ("(l ASOF JOIN r MATCH_CONDITION (l.t - 1 >= r.t))", "NULL n4 n4 n4"),
        (
            "(l CROSS JOIN (SELECT 1) one ASOF JOIN r MATCH_CONDITION (l.t > r.t) JOIN (SELECT 5 AS t) f ON f.t = l.t)",
            "n4 n4 n4",
        ),
        ("(l ASOF JOIN r MATCH_CONDITION (l.t >= r.t) ON l.k = r.k) WHERE r.t < 5 OR l.t = 1", "NULL"),
    ] {
        for config in [forced_config(), cpu_config()] {
            let outcome =
                run(&session(config.clone()), &format!("{TABLES} SELECT v FROM {from} ORDER BY l.k, l.t")).await;
            assert_eq!(outcome.last_column().join(" "), expected, "{from}");
            assert_placed_as(&outcome, &config);
        }
    }
    for (condition, message) in
        [("(l.t = r.t)", "compares the two sides"), ("(l.t > r.t) ON l.k < r.k", "only equalities")]
    {
        let sql = format!("{TABLES} SELECT * FROM (l ASOF JOIN r MATCH_CONDITION {condition})");
        let error = try_run(&session(cpu_config()), &sql).await.err().unwrap().to_string();
        assert!(error.contains(message), "{error}");
    }
}
