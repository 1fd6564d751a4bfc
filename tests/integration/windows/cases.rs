//! Queries that show faults which other engines' windows have had. Each file says which.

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
    first_last_nth_ignore_nulls,
    groups_frames_and_empty_frames,
    lag_ignore_nulls_long_gaps,
    lead_lag_offset_near_batch_size,
    ntile_uneven_buckets,
    range_bound_overflows_key,
    range_nan_key,
    range_over_wide_decimal_key,
    rank_nan_and_null_peers,
    running_and_whole_partition_median,
    sliding_distinct_hidden_values,
    top_n_per_group_null_keys,
    unbounded_and_huge_row_frames,
];
