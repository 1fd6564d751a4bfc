//! Which nodes a window replaces, and that the plan above still gets what it needs.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, common};
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::GpuSortRule;

use super::assert_on_device;
use crate::harness::*;

const ROWS: usize = 3000;
const RANKED: &str = "SELECT *, rank() OVER (PARTITION BY k ORDER BY s) AS r FROM t";

fn node_names(outcome: &Outcome) -> Vec<String> {
    outcome.plan_text().lines().map(|line| line.trim().split(':').next().unwrap().into()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_node_stands_for_windows_with_their_sorts_repartitions_and_filters() {
    let session = session(forced_config());
    for sql in [
        RANKED,
        "SELECT id, rank() OVER (ORDER BY s) FROM t",
        "SELECT id + 1, sum(id * 2) FILTER (WHERE k > 9) OVER (PARTITION BY id % 5 ORDER BY s || 'x') / 2 FROM t",
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY s), lag(s) OVER (ORDER BY id DESC), lead(s) OVER (ORDER BY id), \
         sum(id + 1) OVER (PARTITION BY s), max(id + 2) OVER () FROM t",
        "SELECT id, sum(r) OVER (ORDER BY r) FROM (SELECT id, rank() OVER (PARTITION BY k ORDER BY s) AS r FROM t)",
        "SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY s, id) = 1",
        "SELECT id FROM (SELECT *, rank() OVER (ORDER BY s) AS r FROM t) WHERE r BETWEEN 20 AND 90 AND id % 2 = 0",
        "SELECT id FROM t QUALIFY 3 > dense_rank() OVER (PARTITION BY k ORDER BY s)",
        "SELECT id FROM t QUALIFY rank() OVER (PARTITION BY k ORDER BY s) > 5000",
    ] {
        let outcome = run_unordered(&session, ROWS, sql).await;
        assert_eq!(node_names(&outcome), ["GpuWindowExec", "DataSourceExec"], "{sql}");
        assert_eq!(outcome.placement(), (ROWS, 0), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_by_over_a_window_is_kept() {
    for partitions in [1, PARTITIONS] {
        let session = session(forced_config().with_target_partitions(partitions));
        let numbered = "SELECT id, k, s, row_number() OVER (PARTITION BY k ORDER BY s, id) AS r FROM t";
        for rest in ["ORDER BY k, s, id", "ORDER BY k, r", "ORDER BY id DESC", "ORDER BY k, r LIMIT 70 OFFSET 9"] {
            for sql in [format!("{numbered} {rest}"), format!("{numbered} QUALIFY r < 4 {rest}")] {
                assert_on_device(&run_beside_stock(&session, ROWS, &sql).await);
            }
        }
        let sql =
            "SELECT sum(id) FROM (SELECT id, rank() OVER (ORDER BY s, id) FROM t ORDER BY s, id LIMIT 9 OFFSET 2)";
        run_beside_stock(&session, ROWS, sql).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parent_that_needs_the_hash_partitioning_keeps_the_repartition() {
    let config = forced_config().set_usize("datafusion.optimizer.hash_join_single_partition_threshold", 0);
    let session = session(config.set_usize("datafusion.optimizer.hash_join_single_partition_threshold_rows", 0));
    for sql in [
        format!("SELECT k, sum(r) FROM ({RANKED}) GROUP BY k"),
        format!("SELECT a.id, r, b.s FROM ({RANKED}) a JOIN t b ON a.k = b.id"),
        format!("SELECT k, sum(r) FROM ({RANKED} UNION ALL {RANKED}) GROUP BY k"),
    ] {
        let outcome = run_unordered(&session, ROWS, &sql).await;
        assert!(node_names(&outcome).windows(2).any(|pair| pair == ["GpuWindowExec", "RepartitionExec"]), "{sql}");
        assert!(outcome.placement().0 >= ROWS && outcome.placement().1 == 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_that_the_window_does_not_read_stay_on_the_host() {
    let session = session(forced_config());
    for rest in ["", "QUALIFY r = 1", "QUALIFY r = 1 ORDER BY k"] {
        let sql =
            |columns| format!("SELECT {columns}, row_number() OVER (PARTITION BY k ORDER BY id) AS r FROM t {rest}");
        let (narrow, wide) =
            (run_unordered(&session, ROWS, &sql("k")).await, run_unordered(&session, ROWS, &sql("*")).await);
        assert_on_device(&wide);
        assert_eq!(wide.metric("uploaded_bytes"), narrow.metric("uploaded_bytes"), "{rest}");
        assert!(wide.metric("downloaded_bytes") < if rest.is_empty() { ROWS * 9 } else { ROWS * 3 }, "{rest}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_over_a_rank_filter_returns_that_many_survivors() {
    let session = session(forced_config());
    register_sample(&session, ROWS);
    let outcome =
        run(&session, "SELECT id FROM t QUALIFY row_number() OVER (PARTITION BY id % 50 ORDER BY id) = 1 LIMIT 7")
            .await;
    assert_on_device(&outcome);
    let ids: Vec<usize> =
        outcome.text().lines().filter_map(|line| line.trim_matches(['|', ' ']).parse().ok()).collect();
    assert!(ids.len() == 7 && ids.iter().all(|&id| id < 50) && !outcome.plan_text().contains("FilterExec"), "{ids:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn other_windows_stay_above_a_gpu_sort_that_says_why() {
    let over = "OVER (PARTITION BY k ORDER BY id)";
    let without_analyzer = SessionStateBuilder::new().with_config(forced_config()).with_default_features();
    let without_analyzer = without_analyzer.with_physical_optimizer_rule(Arc::new(GpuSortRule::new())).build();
    for (session, function, reason) in [
        (session(forced_config()), "bit_xor(id)", "the device has no function bit_xor"),
        (session(forced_config()), "avg(DISTINCT id)", "the device has no avg(DISTINCT Float64)"),
        (session(forced_config().set_bool("gpu_sort.windows", false)), "rank()", "gpu_sort.windows is false"),
        (SessionContext::new_with_state(without_analyzer), "sum(id) FILTER (WHERE id % 3 = 0)", "its FILTER"),
    ] {
        let outcome = run_unordered(&session, 500, &format!("SELECT id, {function} {over} FROM t")).await;
        assert!(outcome.windows().is_empty() && outcome.placement() == (500, 0));
        assert!(outcome.plan_text().contains(&format!("window_on_cpu=[{reason}")), "{}", outcome.plan_text());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_function_is_not_known_by_its_name() {
    let session = session(forced_config());
    let count = session.state().aggregate_functions()["approx_distinct"].as_ref().clone();
    session.register_udaf(count.with_aliases(["sum"]));
    register_sample(&session, 100);
    let outcome = run(&session, "SELECT sum(id) OVER (ORDER BY k) FROM t").await;
    assert!(outcome.windows().is_empty() && outcome.plan_text().contains("no function approx_distinct"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_input_and_a_missing_gpu_leave_the_rows_to_the_stock_nodes() {
    let missing = forced_config().set_str("gpu_sort.device", "999").set_str("gpu_sort.fallback", "true");
    for (config, reason) in [(warm_config(), "the CPU is faster"), (missing, "no usable GPU")] {
        let session = session(config);
        for sql in [RANKED, &format!("{RANKED} QUALIFY r = 2"), &format!("SELECT k, sum(r) FROM ({RANKED}) GROUP BY k")]
        {
            let outcome = run_unordered(&session, 500, sql).await;
            assert!(
                outcome.placement() == (0, 500) && outcome.cpu_reason().contains(reason),
                "{}",
                outcome.plan_text()
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_in_order_streams_through_the_stock_window() {
    let outcome =
        run(&session(warm_config()), "SELECT rank() OVER (ORDER BY value) FROM range(1000000000000) LIMIT 3").await;
    assert!(outcome.windows().is_empty() && outcome.batches[0].num_rows() == 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_can_be_read_one_after_another_and_again() {
    let session = session(forced_config().with_batch_size(100));
    // The filter is not on a rank, so it stays above the node, on all partitions.
    let whole = run_unordered(&session, ROWS, &format!("{RANKED} QUALIFY r % 2 = 0")).await;
    assert!(whole.windows()[0].properties().partitioning.partition_count() > 1);
    for _ in 0..2 {
        let (plan, mut batches) = (Arc::clone(&whole.plan), Vec::new());
        for partition in (0..plan.output_partitioning().partition_count()).rev() {
            let share = common::collect(plan.execute(partition, session.task_ctx()).unwrap()).await.unwrap();
            assert!(!share.is_empty());
            batches.extend(share);
        }
        Outcome { plan, batches }.assert_same_rows_in_any_order(&whole);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_without_rows_or_columns_is_no_error() {
    let session = session(forced_config());
    run_unordered(&session, 100, "SELECT rank() OVER (PARTITION BY k ORDER BY s) FROM t WHERE id * id < 0").await;
    assert_on_device(&run_unordered(&session, 100, "SELECT row_number() OVER (), count(*) OVER () FROM t").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_iteration_of_a_recursive_query_has_its_own_window() {
    let sql = "WITH RECURSIVE r AS (SELECT id, 0 AS depth FROM t WHERE id < 50 UNION ALL
        SELECT id * 3 % 101 + CAST(rank() OVER (PARTITION BY id % 3 ORDER BY id) AS BIGINT), depth + 1 FROM r WHERE depth < 5
    ) SELECT * FROM r";
    assert_eq!(run_unordered(&session(forced_config()), 100, sql).await.windows().len(), 1);
}

#[test]
fn many_partitions_share_one_blocking_thread() {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
    let session = session(forced_config().with_target_partitions(24).with_batch_size(16));
    for sql in [RANKED, &format!("SELECT k, sum(r) FROM ({RANKED}) GROUP BY k")] {
        assert_eq!(runtime.block_on(run_unordered(&session, ROWS, sql)).placement(), (ROWS, 0));
    }
}
