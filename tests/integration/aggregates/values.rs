//! Values and sizes that the random aggregates do not draw.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::Float64Type;
use datafusion_gpu_sort::GpuTable;
use rand::prelude::*;

use super::{assert_answer, assert_on_device, over};
use crate::definitions::quantiles;
use crate::generate::Generator;
use crate::harness::*;

fn ids(rows: i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(0..rows))
}

#[tokio::test(flavor = "multi_thread")]
async fn both_paths_give_a_quantile_the_same_bits() {
    let functions = ["median(c1)", "percentile_cont(c1, 0.3)"];
    let windows =
        functions.map(|function| format!("{function} OVER (ORDER BY c0 ROWS BETWEEN 5 PRECEDING AND 2 FOLLOWING)"));
    let descending = "percentile_cont(0.3) WITHIN GROUP (ORDER BY c1 DESC)";
    let drawn = seeds(40).map(|seed| {
        let random = &mut StdRng::seed_from_u64(seed);
        Generator::new(random).array([Float32, Float64].choose(random).unwrap(), 200)
    });
    // Between two equal values, the arithmetic may still change the bits.
    let equal = [-0.0, f64::INFINITY, f64::MAX].map(|value| Arc::new(Float64Array::from_value(value, 200)) as ArrayRef);
    for values in drawn.chain(equal) {
        let sessions = [forced_config(), cpu_config()].map(session);
        sessions.iter().for_each(|session| register(session, "t", vec![vec![batch(vec![ids(200), values.clone()])]]));
        for sql in [
            format!("SELECT c0 % 37 AS k, {}, {descending} FROM t GROUP BY k ORDER BY k", functions.join(", ")),
            format!("SELECT {} FROM t ORDER BY c0", windows.join(", ")),
        ] {
            let on_device = run(&sessions[0], &sql).await;
            assert!(
                on_device.sorts().len() < 2 && matches!(on_device.placement(), (200.., 0)),
                "{}",
                on_device.plan_text()
            );
            on_device.assert_same_rows(&run(&sessions[1], &sql).await);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn wide_and_running_frames_have_their_medians() {
    let (rows, value) = (20_000usize, |row: usize| (row * row % 10_007) as i64);
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values((0..rows).map(value)));
    let checked: Vec<_> = (0..rows).step_by(397).collect();
    for (frame, width) in [("999", 999), ("UNBOUNDED", rows)] {
        let frames: Vec<Vec<_>> = checked.iter().map(|&row| (row.saturating_sub(width)..=row).collect()).collect();
        let expected = quantiles(&values, &frames, 0.5, &Float64);
        for config in [forced_config(), cpu_config()] {
            let session = session(config.clone());
            register(&session, "t", vec![vec![batch(vec![ids(rows as i64), values.clone()])]]);
            let outcome = run(
                &session,
                &format!("SELECT median(c1) OVER (ORDER BY c0 ROWS {frame} PRECEDING) FROM t ORDER BY c0"),
            )
            .await;
            assert_eq!(outcome.metric("gpu_rows") > 0, is_forced(&config));
            let medians = outcome.columns().remove(0);
            let medians: Vec<_> = checked.iter().map(|&row| medians.as_primitive::<Float64Type>().value(row)).collect();
            assert_eq!(medians, expected.as_primitive::<Float64Type>().values().to_vec());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_device_casts_numbers_as_arrow_does() {
    let to_double = [Int8, Int32, Int64, UInt16, UInt64, Float32, Decimal32(9, 2), Decimal64(18, 3), Decimal128(38, 7)];
    let casts =
        to_double.map(|from| (from, Float64)).into_iter().chain([(Int16, Int64), (UInt32, Int64), (UInt8, UInt64)]);
    let casts: Vec<(DataType, DataType)> = casts.collect();
    for seed in seeds(60) {
        let ((from, to), random) = (&casts[seed as usize % casts.len()], &mut StdRng::seed_from_u64(seed));
        let (values, session) = (Generator::new(random).array(from, 300), session(forced_config()));
        let rows = batch(vec![ids(300), values.clone()]);
        session.register_table("t", Arc::new(GpuTable::try_new(rows.schema(), vec![vec![rows]]).unwrap())).unwrap();
        let sql = format!("SELECT first_value(arrow_cast(c1, '{to}') ORDER BY c0) FROM t GROUP BY c0 ORDER BY c0");
        run(&session, &sql).await;
        let outcome = run(&session, &sql).await;
        assert_on_device(&outcome);
        assert_eq!(outcome.metric("uploaded_bytes"), 0, "the host has cast {from} to {to}");
        assert_same_columns(&outcome.columns(), &[cast(&values, to).unwrap()], &sql);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn percentile_disc_and_mode_follow_postgresql() {
    for (function, expected) in [
        ("percentile_disc(0.5) WITHIN GROUP (ORDER BY x)", "b"),
        ("percentile_disc(0.5) WITHIN GROUP (ORDER BY x DESC)", "c"),
        ("percentile_disc(x, 0)", "a"),
        ("percentile_disc(x, 1)", "d"),
        ("mode(x)", "b"),
        ("mode() WITHIN GROUP (ORDER BY x DESC)", "c"),
        ("mode(x) FILTER (WHERE id > 99)", "NULL"),
    ] {
        assert_answer(&over("'c', 'b', NULL, 'a', NULL, 'c', 'b', NULL, 'd'", "Utf8", function), expected).await;
    }
    for function in ["percentile_disc(x, 1.5)", "percentile_disc(x, id)", "percentile_disc(x)"] {
        let error = try_run(&session(forced_config()), &over("1, 2", "Int64", function)).await.err().unwrap();
        assert!(error.to_string().contains("percentile_disc"), "{error}");
    }
}
