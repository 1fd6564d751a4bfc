//! What goes up for a query, and what it returns.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::catalog::MemTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::{GpuSortSessionExt, GpuTable};

use super::{resident, run_both, sessions};
use crate::harness::*;

const ROWS: usize = 8000;

#[tokio::test(flavor = "multi_thread")]
async fn a_column_goes_up_once_on_its_first_use() {
    let sessions = sessions(forced_config(), ROWS).await;
    assert_eq!(resident(&sessions[0]).await, "");
    for (sql, goes_up, then_resident) in [
        ("SELECT max(k), min(s) FROM gpu.t", false, ""),
        ("SELECT id FROM gpu.t ORDER BY k DESC, id", true, "t.id t.k"),
        ("SELECT k, id AS other FROM gpu.t ORDER BY id DESC LIMIT 10 OFFSET 700", false, "t.id t.k"),
        ("SELECT s, rank() OVER (PARTITION BY k ORDER BY id) FROM gpu.t", false, "t.id t.k"),
        ("SELECT * FROM gpu.t ORDER BY s, id", true, "t.id t.k t.s"),
        ("SELECT * FROM gpu.t QUALIFY row_number() OVER (PARTITION BY s ORDER BY id DESC) <= 2", false, "t.id t.k t.s"),
        ("SELECT id, lag(s, 2, 'none') OVER (ORDER BY k, id) FROM gpu.t", false, "t.id t.k t.s"),
    ] {
        let outcome = run_both(&sessions, sql).await;
        assert_eq!(
            (outcome.metric("gpu_rows") >= ROWS, outcome.metric("cpu_rows")),
            (sql.contains("ORDER"), 0),
            "{sql}"
        );
        assert_eq!(
            (outcome.metric("uploaded_bytes") > 0, &resident(&sessions[0]).await[..]),
            (goes_up, then_resident),
            "{sql}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_sends_up_a_bit_a_row_and_an_expression_its_column() {
    let sessions = sessions(forced_config(), ROWS).await;
    run_both(&sessions, "SELECT * FROM gpu.t ORDER BY id").await;
    for (sql, rows, bits_per_row) in [
        ("SELECT * FROM gpu.t WHERE id % 4 = 1 ORDER BY s DESC, id", ROWS / 4, 1),
        ("SELECT s FROM gpu.t WHERE k IS NULL OR k >= 0 ORDER BY k, id LIMIT 5", ROWS, 1),
        ("SELECT id, lead(s, 1, 'x') OVER (ORDER BY k, id) FROM gpu.t WHERE id % 4 = 1", ROWS / 4, 1),
        ("SELECT s, count(*) OVER (PARTITION BY k) FROM gpu.t WHERE id % 4 = 1", ROWS / 4, 1),
        ("SELECT * FROM gpu.t WHERE id < 0 ORDER BY k", 0, 1),
        ("SELECT id FROM gpu.t ORDER BY id % 7, id", ROWS, 64),
        // The key would fail on the rows that do not pass.
        ("SELECT s, 100 / (id % 2) AS x FROM gpu.t WHERE id % 2 <> 0 ORDER BY x, id DESC", ROWS / 2, 66),
    ] {
        let outcome = run_both(&sessions, sql).await;
        assert_eq!(outcome.placement(), (rows, 0), "{sql}");
        let uploaded = outcome.metric("uploaded_bytes");
        assert!((ROWS / 8..ROWS * bits_per_row / 8 + 1500).contains(&uploaded), "{uploaded} bytes for {sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_view_cannot_do_reads_the_hosts_copy() {
    let sessions = sessions(forced_config(), ROWS).await;
    for sql in [
        "SELECT id FROM gpu.t WHERE random() < 2 ORDER BY k, id",
        "SELECT k, count(*) FROM gpu.t GROUP BY k ORDER BY k",
        "SELECT count(*), count(k), (SELECT count(*) FROM (SELECT * FROM gpu.t LIMIT 1500)) AS few FROM gpu.t",
        "SELECT a.id FROM gpu.t a JOIN gpu.t b ON a.id = b.k ORDER BY b.id",
    ] {
        run_both(&sessions, sql).await;
        assert_eq!(resident(&sessions[0]).await, "", "{sql}");
    }
    let error = try_run(&sessions[0], "SELECT * FROM gpu.t ORDER BY 1 / (id - 7777)").await.err().unwrap();
    assert!(error.to_string().contains("Divide by zero"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sorted_write_reads_the_devices_copy() {
    let (folder, sessions) = (tempfile::tempdir().unwrap(), sessions(forced_config(), ROWS).await);
    let (query, file) = ("SELECT * FROM gpu.t ORDER BY s, id", folder.path().join("x.parquet"));
    let expected = run_both(&sessions, query).await;
    let written = run(&sessions[0], &format!("COPY ({query}) TO '{}'", file.display())).await;
    assert!(metric_of(written.plan.as_ref(), "gpu_pages") > 0 && written.metric("uploaded_bytes") == 0);
    assert_same_columns(crate::parquet::inspect::read(&file).columns(), &expected.columns(), query);
}

#[tokio::test(flavor = "multi_thread")]
async fn by_default_only_a_large_table_pays_and_then_under_a_small_limit_too() {
    for (rows, sql, is_on_device) in [
        (500, "SELECT * FROM gpu.t ORDER BY k, id", false),
        (500, "SELECT * FROM gpu.t ORDER BY k, id LIMIT 100", false),
        (200_000, "SELECT id FROM gpu.t ORDER BY k, id LIMIT 1000", true),
        (200_000, "SELECT id FROM gpu.t WHERE id % 1000 = 0 ORDER BY k, id LIMIT 1000", false),
    ] {
        let sessions = sessions(warm_config(), rows).await;
        let outcome = run_both(&sessions, sql).await;
        assert_eq!(
            (outcome.metric("gpu_rows") > 0, !resident(&sessions[0]).await.is_empty()),
            (is_on_device, is_on_device),
            "{sql}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_gpu_or_the_rule_it_is_an_ordinary_table() {
    let sessions =
        sessions(forced_config().set_str("gpu_sort.device", "999").set_bool("gpu_sort.fallback", true), ROWS).await;
    for sql in ["SELECT * FROM gpu.t ORDER BY s, id", "SELECT * FROM gpu.t WHERE k > 3 ORDER BY k, id LIMIT 4"] {
        assert_eq!(run_both(&sessions, sql).await.metric("gpu_rows"), 0);
    }
    let table = sessions[0].table_provider("gpu.t").await.unwrap();
    sessions[1].register_table("ours", table).unwrap();
    let both = ["ours", "gpu.t"].map(|name| format!("SELECT s, id FROM {name} ORDER BY id"));
    run(&sessions[1], &both[0]).await.assert_same_rows(&run(&sessions[1], &both[1]).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_schema_is_made_on_demand_and_gives_way_to_the_users() {
    let from_existing = SessionStateBuilder::new_from_existing(stock_session().state()).with_gpu_sort().build();
    for session in [session(forced_config()), SessionContext::new_with_state(from_existing)] {
        let catalog = session.catalog("datafusion").unwrap();
        assert_eq!(catalog.schema_names(), ["public"]);
        run(&session, "CREATE TABLE gpu.a (x INT DEFAULT 7, y INT)").await;
        run(&session, "INSERT INTO gpu.a (y) VALUES (1)").await;
        assert!(run(&session, "SELECT x FROM gpu.a").await.text().contains("| 7 |"));
        assert!(session.table_provider("gpu.a").await.unwrap().is::<GpuTable>() && catalog.schema_names().len() == 2);
        assert!(try_run(&session, "CREATE TABLE gpu.resident_columns AS SELECT 1").await.is_err());
        assert!(try_run(&session, "DROP SCHEMA gpu").await.is_err());
        run(&session, "DROP SCHEMA gpu CASCADE").await;

        run(&session, "CREATE TABLE b AS SELECT 1").await;
        catalog.register_schema("gpu", catalog.schema("public").unwrap()).unwrap();
        run(&session, "CREATE TABLE gpu.c AS SELECT 1").await;
        assert!(session.table_provider("gpu.c").await.unwrap().is::<MemTable>());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_may_create_the_schema_as_on_stock() {
    for start in [
        &["SELECT 1", "CREATE SCHEMA gpu"][..],
        &["CREATE SCHEMA IF NOT EXISTS gpu"],
        &["DROP TABLE IF EXISTS gpu.t", "CREATE SCHEMA gpu"],
        &["CREATE TABLE gpu.t (x INT)", "DROP SCHEMA gpu CASCADE", "SELECT 1", "CREATE SCHEMA gpu"],
        &["SELECT r.table_name FROM gpu.resident_columns r"],
    ] {
        let session = session(forced_config());
        for sql in start.iter().chain(&["CREATE TABLE gpu.t AS SELECT 1"]) {
            run(&session, sql).await;
        }
        assert!(session.table_provider("gpu.t").await.unwrap().is::<GpuTable>());
        assert!(try_run(&session, "CREATE SCHEMA gpu").await.is_err());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mem_table_of_many_batches_is_planned_with_the_same_statistics() {
    let column =
        |first: i64| Arc::new(Int64Array::from(vec![Some(first * 7919 % 1009), None, Some(first)])) as ArrayRef;
    let batches: Vec<_> = (0..600).map(|first| batch(vec![column(first), column(-first), column(first + 1)])).collect();
    let sessions = [session(forced_config().with_batch_size(3)), stock_session()];
    sessions.iter().for_each(|session| register(session, "t", vec![batches.clone()]));
    let sql = "SELECT c2, c0 FROM t ORDER BY c0, c2";
    let outcome = run_both(&sessions, sql).await;
    assert!(outcome.plan_text().contains("partitions=4, format=memory, rows=1800") && outcome.placement() == (1800, 0));
    assert!(run_both(&sessions, "SELECT c1 FROM t").await.plan_text().contains("partition_sizes"));

    let statistics = [outcome.plan, plan(&sessions[1], sql).await].map(|mut node| {
        while let Some(child) = node.children().first() {
            node = Arc::clone(child);
        }
        StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new()).unwrap()
    });
    assert_eq!(statistics[0], statistics[1]);
}

#[cfg(feature = "proto")]
#[tokio::test(flavor = "multi_thread")]
async fn its_rows_travel_with_a_plan() {
    use datafusion_proto::bytes::*;
    let (sessions, codec) = (sessions(forced_config(), ROWS).await, datafusion_gpu_sort::GpuSortCodec::new());
    let expected = run_both(&sessions, "SELECT s, id FROM gpu.t ORDER BY id DESC").await;
    let bytes = physical_plan_to_bytes_with_extension_codec(Arc::clone(&expected.plan), &codec).unwrap();
    let decoded = physical_plan_from_bytes_with_extension_codec(&bytes, &sessions[0].task_ctx(), &codec).unwrap();
    execute(&sessions[0], decoded).await.unwrap().assert_same_rows(&expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_on_reads_the_devices_copy() {
    let (sessions, sql) =
        (sessions(forced_config(), ROWS).await, "SELECT DISTINCT ON (k) s, id FROM gpu.t ORDER BY k, id DESC");
    run_both(&sessions, sql).await;
    let outcome = run_both(&sessions, sql).await;
    assert_eq!(["gpu_rows", "uploaded_bytes"].map(|name| metric_of(outcome.aggregates()[0], name)), [ROWS, 0]);
}
