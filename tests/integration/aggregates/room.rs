//! Aggregates of more rows than the device or the memory pool has room for.

use datafusion::prelude::SessionConfig;

use crate::harness::*;

const ROWS: usize = 40_000;
const REPORT: &str = "count(*), sum(id), avg(id), min(s), median(id), percentile_cont(0.25) WITHIN GROUP (ORDER BY k DESC), \
    count(DISTINCT s), last_value(s ORDER BY k, id), median(k) FILTER (WHERE id > 70)";

fn small_device() -> SessionConfig {
    forced_config().set_str("gpu_sort.device_memory_limit", "1M")
}

fn small_pool_config() -> SessionConfig {
    forced_config().with_target_partitions(1).with_sort_spill_reservation_bytes(100 << 10).with_batch_size(1000)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_input_is_cut_between_groups() {
    for sql in [
        format!("SELECT k, {REPORT} FROM t GROUP BY k"),
        "SELECT k, array_agg(id ORDER BY s, id), string_agg(s, ',' ORDER BY s, id) FROM t GROUP BY k".into(),
    ] {
        let outcome = run_unordered(&session(small_device()), ROWS, &sql).await;
        assert_eq!(outcome.placement(), (ROWS, 0), "{}", outcome.plan_text());
        assert!(outcome.metric("downloaded_bytes") > ROWS * 20, "the sort's rows have not come down");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_that_is_larger_than_the_device_is_sorted_by_itself() {
    for sql in [
        format!("SELECT {REPORT} FROM t"),
        format!("SELECT {REPORT} FROM t GROUP BY CASE WHEN id < 300 OR id > 39000 THEN id ELSE 500 END"),
        "SELECT array_agg(id ORDER BY s, id), string_agg(s, ',' ORDER BY s, id) FROM t".into(),
    ] {
        let outcome = run_unordered(&session(small_device()), ROWS, &sql).await;
        assert_eq!(outcome.placement(), (ROWS, 0), "{}", outcome.plan_text());
        assert!(outcome.metric("spill_count") > 0);
    }
    let sql = "SELECT concat_ws(' ', mode(s), percentile_disc(id, 0.9), round(stddev(id), 6)) FROM t";
    let answer = async |config| {
        let session = session(config);
        register_sample(&session, ROWS);
        run(&session, sql).await.last_column()
    };
    assert_eq!(answer(small_device()).await, answer(cpu_config()).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_median_that_exhausts_the_pool_of_stock_is_computed() {
    let sql = "SELECT median(value * 7919 % 500001) FROM range(500001)";
    let runtime = runtime_with_pool(3 << 20);
    let outcome = run(&session_with_runtime(small_pool_config(), runtime.clone()), sql).await;
    assert_eq!((outcome.last_column(), outcome.placement()), (vec!["250000.0".into()], (500_001, 0)));
    assert_eq!(runtime.memory_pool.reserved(), 0);
    let stock = session_with_runtime(small_pool_config().set_bool("gpu_sort.enabled", false), runtime);
    assert!(try_run(&stock, sql).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_pool_spills_and_gets_all_its_memory_back() {
    let runtime = runtime_with_pool(3 << 20);
    let sql = "SELECT k, median(id), max(s) FROM t GROUP BY k";
    let outcome = run_unordered(&session_with_runtime(small_pool_config(), runtime.clone()), 100_000, sql).await;
    assert_eq!(outcome.placement(), (100_000, 0));
    assert!(outcome.metric("spill_count") > 0);
    assert_eq!(runtime.memory_pool.reserved(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_on_goes_back_to_the_hash_aggregate() {
    let sql = "SELECT DISTINCT ON (k) k, id FROM t ORDER BY k, s, id";
    let outcome = run_beside_stock(&session(small_device()), ROWS, sql).await;
    assert_eq!(metric_of(outcome.aggregates()[0], "cpu_rows"), ROWS);
}
