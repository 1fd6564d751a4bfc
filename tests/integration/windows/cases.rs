//! Queries that show faults which other engines' windows have had, or DataFusion's has. Each file says which.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;

use super::assert_on_device;
use crate::harness::*;

async fn on_device(sql: &str) -> Outcome {
    let outcome = run(&session(forced_config()), sql).await;
    assert_on_device(&outcome);
    outcome
}

macro_rules! same_as_stock {
    ($($name:ident),* $(,)?) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            let sql = include_str!(concat!("cases/", stringify!($name), ".sql"));
            on_device(sql).await.assert_same_rows(&run(&stock_session(), sql).await);
        }
    )*};
}

same_as_stock![
    decimal_window_sum_wraps,
    distinct_on_follows_order,
    first_last_nth_ignore_nulls,
    groups_frames_and_empty_frames,
    lag_ignore_nulls_long_gaps,
    lead_lag_offset_near_batch_size,
    limit_cuts_lookahead,
    ntile_uneven_buckets,
    range_bound_overflows_key,
    range_nan_key,
    range_over_wide_decimal_key,
    rank_nan_and_null_peers,
    signed_zero_peers,
    sliding_distinct_hidden_values,
    top_n_per_group_null_keys,
    unbounded_and_huge_row_frames,
];

#[tokio::test(flavor = "multi_thread")]
async fn lead_finds_its_row_past_a_gap_of_nulls_where_stock_does_not() {
    let outcome = on_device(include_str!("cases/lead_ignore_nulls_gap.sql")).await;
    let actual = outcome.batches.iter().flat_map(|batch| batch.column(2).as_primitive::<Int64Type>().iter());
    let second_next = |id: i64| (id + 1..=3000).filter(|later| !matches!(later % 10, 5 | 6)).nth(1).or(Some(-1));
    assert!(actual.eq((1..=3000).map(second_next)));
}
