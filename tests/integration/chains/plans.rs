//! What crosses the link between two operators, and what happens when the rows cannot stay on the device.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::harness::*;
use crate::parquet::inspect::{inspect, read};
use crate::parquet::{copy, files_in, writer_metric};

const ROWS: usize = 3000;
const RANKED: &str = "SELECT id, k, rank() OVER (PARTITION BY k ORDER BY id DESC) AS r FROM t";
const LATEST: &str = "SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY id DESC) <= 2";
const FEATURES: &str = "SELECT id, k, lag(s) OVER w AS before, sum(id) OVER w AS so_far FROM t \
    WINDOW w AS (PARTITION BY k ORDER BY id)";

/// Our operators, from the top down.
fn operators(outcome: &Outcome) -> Vec<&dyn ExecutionPlan> {
    let nodes = std::iter::successors(Some(&outcome.plan), |node| node.children().pop());
    nodes.map(Arc::as_ref).filter(|node| ["GpuSortExec", "GpuWindowExec"].contains(&node.name())).collect()
}

fn sample_session(config: SessionConfig) -> SessionContext {
    let session = session(config);
    register_sample(&session, ROWS);
    session
}

async fn from_stock(sql: &str) -> Outcome {
    let stock = stock_session();
    register_sample(&stock, ROWS);
    run(&stock, sql).await
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_that_are_on_the_device_neither_come_down_nor_go_up_again() {
    for sql in [
        format!("{RANKED} ORDER BY r, id"),
        format!("{RANKED} ORDER BY r DESC, id LIMIT 2500"),
        format!("SELECT id, k FROM ({LATEST}) ORDER BY id"),
        "SELECT id FROM (SELECT id, k FROM t ORDER BY k, id LIMIT 2100) ORDER BY id DESC".into(),
        "SELECT id, sum(k) OVER (ORDER BY id DESC) FROM (SELECT id, k FROM t ORDER BY k, id LIMIT 2100) ORDER BY 1 DESC".into(),
    ] {
        let outcome = run_beside_stock(&session(forced_config()), ROWS, &sql).await;
        let [consumer, producer] = operators(&outcome)[..] else { panic!("{}", outcome.plan_text()) };
        assert_eq!(metric_of(producer, "gpu_rows"), ROWS, "{sql}");
        assert_eq!(metric_of(consumer, "gpu_rows"), metric_of(producer, "output_rows"), "{sql}");
        assert_eq!([metric_of(producer, "downloaded_bytes"), metric_of(consumer, "uploaded_bytes")], [0, 0], "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_survivors_of_other_columns_go_up() {
    let session = session(forced_config());
    let all = run_beside_stock(&session, ROWS, "SELECT * FROM t ORDER BY s, id").await;
    let outcome = run_beside_stock(&session, ROWS, &format!("{LATEST} ORDER BY s, id")).await;
    let [sort, window] = operators(&outcome)[..] else { panic!("{}", outcome.plan_text()) };
    assert_eq!(metric_of(window, "downloaded_bytes"), 0);
    assert!((1..all.metric("uploaded_bytes") / 8).contains(&metric_of(sort, "uploaded_bytes")));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_columns_of_picked_rows_pass_a_sort_without_an_upload() {
    let session = session(forced_config());
    let picks = "SELECT k, first_value(s ORDER BY id DESC) AS latest, max(id) AS last_id, \
        first_value(s ORDER BY id) FILTER (WHERE id % 50 = 0) AS rare FROM t GROUP BY k";
    for sql in [
        "SELECT DISTINCT ON (k) k, s FROM t ORDER BY k, id DESC".to_string(),
        format!("{picks} ORDER BY last_id DESC"),
        format!("SELECT rare, latest, latest AS again FROM ({picks}) ORDER BY last_id LIMIT 20 OFFSET 3"),
    ] {
        let outcome = run_beside_stock(&session, ROWS, &sql).await;
        assert_eq!((metric_of(operators(&outcome)[0], "uploaded_bytes"), outcome.metric("cpu_rows")), (0, 0), "{sql}");
    }
    for rest in ["WHERE last_id % 3 > 0 ORDER BY last_id", "ORDER BY latest, k", "ORDER BY length(rare), k"] {
        let outcome = run_beside_stock(&session, ROWS, &format!("SELECT * FROM ({picks}) {rest}")).await;
        assert_eq!(outcome.metric("cpu_rows"), 0, "{rest}");
    }

    let folder = tempfile::tempdir().unwrap();
    let (file, sorted) = (folder.path().join("x.parquet"), format!("{picks} ORDER BY last_id"));
    assert!(writer_metric(&copy(&session, &sorted, &file, "").await, "gpu_pages") > 0);
    let ours = read(&file);
    let stock = stock_session();
    register_sample(&stock, ROWS);
    copy(&stock, &sorted, &file, "").await;
    assert!(ours == read(&file));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_host_evaluates_what_stands_between_the_two() {
    for rest in [
        "WHERE r % 2 = 0 ORDER BY id * r, id",
        "WHERE r > id + 5000 ORDER BY id",
        "WHERE r % 7 > 0 ORDER BY 70 / (r % 7), id",
    ] {
        let sql = format!("SELECT id, r + k AS sum FROM ({RANKED}) {rest}");
        let outcome = run_beside_stock(&session(forced_config()), ROWS, &sql).await;
        assert_eq!(
            (metric_of(operators(&outcome)[1], "downloaded_bytes"), outcome.metric("cpu_rows")),
            (0, 0),
            "{sql}"
        );
    }
    let failing = format!("SELECT * FROM ({RANKED}) ORDER BY 70 / (r % 7)");
    let error = try_run(&sample_session(forced_config()), &failing).await.err().unwrap();
    assert!(error.to_string().contains("Divide by zero"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_volatile_expression_and_a_result_in_parts_come_as_batches() {
    let volatile = format!("SELECT id FROM ({RANKED}) WHERE random() < r ORDER BY r, id");
    let in_parts = forced_config().set_str("gpu_sort.device_memory_limit", "1M");
    for (config, rows, sql) in
        [(forced_config(), ROWS, volatile), (in_parts, 30_000, format!("{RANKED} ORDER BY r, id"))]
    {
        let outcome = run_beside_stock(&session(config), rows, &sql).await;
        assert_eq!(outcome.placement(), (2 * rows, 0));
        assert!(metric_of(operators(&outcome)[1], "downloaded_bytes") > 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn few_survivors_are_sorted_on_the_cpu() {
    let outcome = run_beside_stock(&session(default_config()), 60_000, &format!("{LATEST} ORDER BY s, id")).await;
    assert_eq!(outcome.placement(), (60_000, 2 * 101));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_device_encodes_any_result_that_it_has() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("out.parquet");
    for sql in [
        FEATURES.into(),
        LATEST.into(),
        format!("{LATEST} ORDER BY s, id"),
        format!("SELECT id, so_far - id AS others, before FROM ({FEATURES}) WHERE so_far % 3 > 0"),
        "SELECT id, k + id FROM (SELECT * FROM t ORDER BY s, id LIMIT 2500)".into(),
    ] {
        let outcome = copy(&sample_session(forced_config()), &sql, &file, "").await;
        let written = inspect(&file).rows;
        assert_eq!(writer_metric(&outcome, "gpu_chunks"), written.num_columns(), "{sql}");
        assert_same_columns(&in_order(written.columns()), &in_order(&from_stock(&sql).await.columns()), &sql);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_without_an_order_fills_a_folder_on_either_processor() {
    let expected = in_order(&from_stock(FEATURES).await.columns());
    for (config, is_on_device) in [(forced_config(), true), (cpu_config(), false)] {
        let folder = tempfile::tempdir().unwrap();
        let outcome =
            copy(&sample_session(config.with_batch_size(100)), FEATURES, &folder.path().join("out/"), "").await;
        assert_eq!(writer_metric(&outcome, "gpu_chunks") > 0, is_on_device);
        let files: Vec<_> = files_in(folder.path()).iter().map(|file| read(file)).collect();
        assert_eq!(files.len(), 4);
        let written: Vec<ArrayRef> = (0..expected.len()).map(|column| whole_column(&files, column)).collect();
        assert_same_columns(&in_order(&written), &expected, FEATURES);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_keep_the_order_of_a_limited_or_filtered_result() {
    for sql in [
        "SELECT id, s, id % 3 AS p FROM t ORDER BY k DESC, id LIMIT 2500".into(),
        format!("SELECT id, s, id % 3 AS p FROM ({LATEST}) ORDER BY s, id"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let outcome =
            copy(&sample_session(forced_config()), &sql, &folder.path().join("out/"), "PARTITIONED BY (p)").await;
        assert_eq!(writer_metric(&outcome, "gpu_chunks"), 3 * 2, "{sql}");
        let expected = from_stock(&sql).await;
        for (partition, file) in files_in(folder.path()).iter().enumerate() {
            let all = expected.columns()[0].as_primitive::<Int64Type>().values().to_vec();
            let ids: Vec<_> = all.into_iter().filter(|id| id % 3 == partition as i64).collect();
            assert_eq!(read(file).column(0).as_primitive::<Int64Type>().values(), &ids[..], "{sql}");
        }
    }
}
