//! When DataFusion's own reader is the better one.

use super::*;

const SQL: &str = "SELECT * FROM t ORDER BY k, id";

#[tokio::test(flavor = "multi_thread")]
async fn a_small_file_and_the_switch_leave_the_reading_to_datafusion() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    write_query(&path, &sample(0, 20_000), ", 'format.compression' 'uncompressed'").await;
    let switched_off = forced_config().set_str("gpu_sort.parquet_reader", "false");
    for (config, gpu_rows) in [(default_config(), 20_000), (switched_off, 20_000), (cpu_config(), 0)] {
        let outcome = run_over(config, &path, SQL).await;
        assert_eq!((decoders(&outcome), outcome.placement().0), (BY_STOCK, gpu_rows));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_file_is_for_the_device_unless_most_of_it_is_skipped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let query = "SELECT value AS id, value * 7919 % 1009 AS k, value % 3 AS a, value % 5 AS b FROM range(400000)";
    let rows =
        batch(run(&SessionContext::new_with_config(stock_config().with_target_partitions(1)), query).await.columns());
    write_batch(&path, &rows, WriterProperties::builder().set_max_row_group_row_count(Some(20_000)).build());

    for (sql, expected) in [
        ("SELECT * FROM t ORDER BY c1, c0 LIMIT 5000", BY_DEVICE),
        ("SELECT * FROM t ORDER BY c0 DESC, c1 LIMIT 5000", BY_STOCK),
        ("SELECT * FROM t WHERE c0 < 9000 ORDER BY c1, c0", BY_STOCK),
    ] {
        assert_eq!(
            decoders(&run_over(default_config().with_target_partitions(1), &path, sql).await),
            expected,
            "{sql}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_values_that_no_footer_shows_to_be_shared_are_not_copied_for_each_row() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let query = "SELECT value * 7 % 1000 AS id, value % 9 AS k, repeat('x', 5000) AS s FROM range(1000)";
    write_query(&path, query, ", 'format.statistics_enabled' 'none'").await;
    let outcome = run_over(forced_config(), &path, SQL).await;
    assert!(outcome.metric("downloaded_bytes") < 100_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_memory_pool_is_charged_and_gets_all_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    write_query(&path, &sample(0, 30_000), "").await;
    let expected = run(&with_table(stock_session(), &path).await, SQL).await;
    // The rows take more than that as Arrow.
    let runtime = runtime_with_pool(1 << 20);
    let config = forced_config().with_batch_size(512);
    let outcome = run(&with_table(session_with_runtime(config, runtime.clone()), &path).await, SQL).await;
    outcome.assert_same_rows(&expected);
    assert_eq!((decoders(&outcome), outcome.metric("spill_count"), runtime.memory_pool.reserved()), (BY_DEVICE, 0, 0));
}
