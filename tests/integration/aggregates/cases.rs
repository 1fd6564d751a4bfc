//! Queries that show faults which other engines' aggregates have had. Each file says which.

use super::assert_placed_as;
use crate::harness::*;

async fn check(sql: &str) {
    let expected = run(&stock_session(), sql).await;
    for config in [forced_config(), cpu_config()] {
        let outcome = run(&session(config.clone()), sql).await;
        assert_placed_as(&outcome, &config);
        outcome.assert_same_rows(&expected);
    }
}

macro_rules! same_as_stock {
    ($($name:ident),* $(,)?) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            check(include_str!(concat!("cases/", stringify!($name), ".sql"))).await;
        }
    )*};
}

same_as_stock![
    array_agg_in_both_directions,
    count_distinct_nan_and_filter,
    distinct_on_follows_order,
    median_groups_without_values,
    median_integers_at_the_limits,
    percentile_descending_and_ends,
    string_agg_order_and_separators,
];
