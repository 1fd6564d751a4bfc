//! Queries that show faults which other sort engines have had. Each file says which.

use crate::harness::{forced_config, run, session, stock_session};

async fn check(sql: &str) {
    let outcome = run(&session(forced_config()), sql).await;
    let expected = run(&stock_session(), sql).await;
    outcome.assert_same_rows(&expected);

    let plan = outcome.plan_text();
    assert!(!outcome.sorts().is_empty() && !plan.contains(" SortExec"), "{plan}");
    let (gpu_rows, cpu_rows) = outcome.placement();
    assert!(gpu_rows >= expected.batches.iter().map(|batch| batch.num_rows()).sum() && cpu_rows == 0, "{plan}");
}

macro_rules! cases {
    ($($name:ident),* $(,)?) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            check(include_str!(concat!("cases/", stringify!($name), ".sql"))).await;
        }
    )*};
}

cases![
    all_keys_equal,
    boolean_with_nulls,
    decimal_after_opposite_key,
    dictionary_differs_per_batch,
    embedded_nul,
    empty_input,
    empty_versus_null_desc,
    float_nan_no_nulls,
    int64_full_range_with_nulls,
    interval_field_order,
    key_only_no_payload,
    list_key_nulls_and_prefixes,
    long_common_prefix,
    nested_payload_gather,
    null_placement_per_key,
    null_type_and_all_null_keys,
    packed_width_65_bits,
    run_end_encoded_key,
    signed_zero_then_second_key,
    sliced_input,
    string_view_inline_boundary,
    topk_null_aggregate,
    topk_ties_and_nulls,
    window_partitions_span_batches,
];
