//! `LIMIT` and `OFFSET`. Stock's TopK loses some rows, so the reference is a full sort cut short.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int32Array, ListArray, RecordBatch, StringArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Int32Type;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use rand::prelude::*;

use crate::harness::*;
use crate::reference::{ASC, Sort};

/// One partition of a key and the row's number, which is read in twelve groups.
fn in_groups(key: impl Fn(std::ops::Range<usize>) -> ArrayRef, limit: usize) -> Sort {
    let batch = |part: usize| {
        let rows = part * 1000..(part + 1) * 1000;
        let ids = Int32Array::from_iter_values(rows.clone().map(|row| row as i32));
        // A slice that holds on to much memory ends its group.
        let ballast = Int32Array::from(vec![0; 4 << 20]).slice(0, 1000);
        let same = BooleanArray::from(vec![true; 1000]);
        let columns: [(_, ArrayRef, _); 4] = [
            ("key", key(rows), true),
            ("id", Arc::new(ids), false),
            ("ballast", Arc::new(ballast), false),
            ("same", Arc::new(same), false),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let mut sort = Sort::of_batches((0..12).map(batch).collect());
    sort.config = sort.config.with_batch_size(8);
    sort.limit = Some(limit);
    sort
}

/// As a first key it decides nothing, and it has no cutoff. So only reductions keep the input small.
const SAME: (usize, SortOptions) = (3, ASC);

async fn check_all_options(mut sort: Sort) {
    for options in [(false, false), (false, true), (true, false), (true, true)] {
        sort.keys = vec![(0, SortOptions::new(options.0, options.1))];
        sort.check().await;
        sort.keys.insert(0, SAME);
        assert!(sort.check().await.metric("limit_reductions") > 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ties_and_nulls_at_the_cutoff_stay_stable() {
    for null_every in [2, 100] {
        let text =
            |row: usize| (!row.is_multiple_of(null_every)).then(|| format!("a common prefix {}", row * 7919 % 53));
        check_all_options(in_groups(|rows| Arc::new(rows.map(text).collect::<StringArray>()), 300)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn late_negative_zeros_and_lists_of_null_are_admitted() {
    let zero = |row: usize| if row < 11_900 { 0.0 } else { -0.0 };
    check_all_options(in_groups(|rows| Arc::new(Float64Array::from_iter_values(rows.map(zero))), 300)).await;
    let list = |row: usize| Some([(row < 11_900).then_some(1)]);
    check_all_options(in_groups(
        |rows| Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(rows.map(list))),
        300,
    ))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn radix_select_at_every_depth() {
    let random = &mut StdRng::seed_from_u64(0);
    // Each key has a random number of significant bits, so the small ones crowd into one bin a pass.
    let keys = (0..20_000).map(|_| random.random::<u64>() >> random.random_range(0..64));
    let mut sort = Sort::of(datafusion::arrow::array::UInt64Array::from_iter_values(keys));
    for limit in [1, 700, 3000, 10_000, 10_001, 19_999, 20_000, 20_001] {
        sort.limit = Some(limit);
        sort.check().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn memory_follows_the_limit_and_not_the_input() {
    // Every row beats all before it, so the cutoff rules out none. The input is 32 MB.
    let sql =
        "SELECT value, -value FROM generate_series(1, 2000000) ORDER BY value * -3 % 7000001 LIMIT 2500 OFFSET 10";
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(GreedyMemoryPool::new(14 << 20)));
    let config =
        forced_config().with_target_partitions(1).with_batch_size(1024).set_str("gpu_sort.device_memory_limit", "16M");
    let outcome = run(&session_with_runtime(config, runtime.build_arc().unwrap()), sql).await;
    assert_eq!(outcome.placement(), (2_000_000, 0));
    assert!(outcome.metric("limit_reductions") > 10 && outcome.metric("spill_count") == 0);
    let expected = "SELECT value, -value FROM generate_series(1999990, 1997491, -1)";
    outcome.assert_same_rows(&run(&stock_session(), expected).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cutoff_spares_the_link_and_reaches_the_scans() {
    let sort = in_groups(|rows| Arc::new(Int32Array::from_iter_values(rows.map(|row| row as i32))), 100);
    let outcome = sort.check().await;
    assert!(outcome.metric("uploaded_bytes") < 12 * 4000);
    let filter = &outcome.sorts()[0].dynamic_expressions_produced()[0];
    assert_eq!(
        filter.downcast_ref::<DynamicFilterPhysicalExpr>().unwrap().current().unwrap().to_string(),
        "key@0 <= 99"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stock_sort_takes_over_from_the_survivors() {
    // The late rows are the best ones, and too long for the device.
    let text = |row: usize| if row < 10_000 { format!("{:06}", row * 7919 % 10_007) } else { format!("{row:02000}") };
    let mut sort = in_groups(|rows| Arc::new(StringArray::from_iter_values(rows.map(text))), 500);
    sort.keys = vec![SAME, (0, ASC), (1, ASC)];
    let expected = sort.check().await;
    sort.config = sort.config.set_str("gpu_sort.fallback", "true").set_str("gpu_sort.device_memory_limit", "1000K");
    let outcome = sort.run().await;
    assert!(matches!(outcome.placement(), (0, 2000..10_000)), "{:?} is not what survived", outcome.placement());
    outcome.assert_same_rows(&expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn input_that_does_not_fit_the_device_is_reduced_in_parts() {
    let text = |row: usize| format!("{:0400}", row * 7919 % 10_007);
    let mut sort = in_groups(|rows| Arc::new(StringArray::from_iter_values(rows.map(text))), 700);
    sort.keys.insert(0, SAME);
    sort.config = sort.config.set_str("gpu_sort.device_memory_limit", "1M");
    let outcome = sort.check().await;
    assert!(outcome.metric("limit_reductions") > 2 && outcome.metric("sorted_runs") > 10);
}

#[tokio::test]
async fn small_limits_and_volatile_keys_keep_top_k() {
    let session = session(stock_config());
    register_sample(&session, 100);
    for (order, stays) in [
        ("k LIMIT 100", true),
        ("random() LIMIT 5000", true),
        ("k LIMIT 5000", false),
        ("k LIMIT 1 OFFSET 5000", false),
    ] {
        let plan = run(&session, &format!("SELECT * FROM t ORDER BY {order}")).await.plan_text();
        assert_eq!((plan.contains("TopK"), plan.contains("GpuSortExec")), (stays, !stays), "{plan}");
    }
}
