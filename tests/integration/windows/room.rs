//! Windows over more rows than the device or the memory pool has room for.

use crate::harness::*;

const ROWS: usize = 40_000;

fn small_device() -> datafusion::prelude::SessionConfig {
    forced_config().set_str("gpu_sort.device_memory_limit", "1M")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_input_is_cut_between_partitions() {
    for sql in [
        "SELECT id, s, sum(id) OVER w, lag(s) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY id DESC)",
        "SELECT * FROM t QUALIFY rank() OVER (PARTITION BY s ORDER BY k) <= 2",
    ] {
        let outcome = run_unordered(&session(small_device()), ROWS, sql).await;
        assert_eq!(outcome.placement(), (ROWS, 0), "{}", outcome.plan_text());
        assert!(outcome.metric("downloaded_bytes") > ROWS * 30, "the sort's rows have not come down");
    }
    let sql = "SELECT id, k, row_number() OVER (PARTITION BY k ORDER BY id) AS r FROM t ORDER BY k, r";
    assert_eq!(run_beside_stock(&session(small_device()), ROWS, sql).await.placement(), (ROWS, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_is_too_large_goes_to_the_cpu() {
    let sql = "SELECT id, rank() OVER (PARTITION BY least(id, 2001) ORDER BY s) FROM t";
    let outcome = run_unordered(&session(small_device().with_target_partitions(1)), ROWS, sql).await;
    assert_eq!(outcome.placement(), (2001, ROWS - 2001));
    assert!(outcome.cpu_reason().contains("a window partition is too large"), "{}", outcome.cpu_reason());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_pool_spills_and_gets_all_its_memory_back() {
    let runtime = runtime_with_pool(3 << 20);
    let config =
        forced_config().with_target_partitions(1).with_sort_spill_reservation_bytes(100 << 10).with_batch_size(1000);
    let sql = "SELECT *, rank() OVER (PARTITION BY k ORDER BY s) FROM t";
    let outcome = run_unordered(&session_with_runtime(config, runtime.clone()), 100_000, sql).await;
    assert_eq!(outcome.placement(), (100_000, 0));
    assert!(outcome.metric("spill_count") > 0);
    assert_eq!(runtime.memory_pool.reserved(), 0);
}
