//! Writes to a folder.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::prelude::{SessionConfig, col, lit};

use super::inspect::{inspect, read};
use super::{copy, copy_statement, files_in, is_empty, writer_metric};
use crate::harness::*;

const ROWS: usize = 20_000;

/// Pages from the device, from an external sort's batches, and from the stock sort's, each with whether it is the first.
fn ways() -> [(SessionConfig, bool); 3] {
    let in_parts = forced_config().set_str("gpu_sort.device_memory_limit", "1M");
    let without_gpu = forced_config().set_str("gpu_sort.device", "999").set_str("gpu_sort.fallback", "true");
    [(forced_config(), true), (in_parts, false), (without_gpu, false)]
        .map(|(config, is_on_device)| (config.with_batch_size(1000), is_on_device))
}

fn integers(batch: &RecordBatch, column: &str) -> Vec<Option<i64>> {
    batch[column].as_primitive::<Int64Type>().iter().collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn files_have_disjoint_ranges_in_the_order_of_their_names() {
    for (config, is_on_device) in ways() {
        for (first_key, most_rows, file_count) in
            [("k", 50_000_000, 4..=4), ("k", 1500, 12..=14), ("k % 2", 1500, 7..=8)]
        {
            let session =
                session(config.clone().set_usize("datafusion.execution.soft_max_rows_per_output_file", most_rows));
            let (folder, query) =
                (tempfile::tempdir().unwrap(), format!("SELECT id, {first_key} AS key, s FROM t ORDER BY key, id"));
            register_sample(&session, ROWS);
            let outcome = copy(&session, &query, &folder.path().join(""), "").await;
            assert_eq!(writer_metric(&outcome, "gpu_pages") > 0, is_on_device);

            let batches: Vec<_> = files_in(folder.path()).iter().map(|file| inspect(file).rows).collect();
            assert!(file_count.contains(&batches.len()), "{} files by {first_key}", batches.len());
            for pair in batches.windows(2).filter(|_| first_key == "k") {
                assert_ne!(integers(&pair[0], "key").last(), integers(&pair[1], "key").first());
            }
            let expected = run(&session, &query).await;
            Outcome { plan: Arc::clone(&expected.plan), batches }.assert_same_rows(&expected);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_query_reads_only_the_files_that_hold_its_keys() {
    let (folder, session, reader) = (tempfile::tempdir().unwrap(), session(ways()[0].0.clone()), stock_session());
    register_sample(&session, ROWS);
    copy(&session, "SELECT * FROM t ORDER BY id", &folder.path().join(""), "").await;
    reader.register_parquet("f", folder.path().to_str().unwrap(), Default::default()).await.unwrap();
    let explained = run(&reader, "EXPLAIN ANALYZE SELECT s FROM f WHERE id BETWEEN 6000 AND 6100").await.text();
    assert!(explained.contains("files_ranges_pruned_statistics=4 total → 1 matched"), "{explained}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_partition_gets_a_sorted_file_in_the_folder_that_stock_names() {
    let query = "SELECT *, id % 2 = 0 AS even, CAST(id % 3 AS DOUBLE) AS x, CAST(CAST(id % 2 AS INT) AS DATE) AS day, \
                 arrow_cast('a/' || (id % 2), 'Dictionary(Int8, Utf8)') AS word FROM t ORDER BY k NULLS FIRST, id DESC";
    for (config, is_on_device) in ways() {
        for rest in [
            "PARTITIONED BY (x, even)",
            "PARTITIONED BY (day, word) OPTIONS ('execution.keep_partition_by_columns' true)",
        ] {
            let mut sides = Vec::new();
            for session in [session(config.clone()), stock_session()] {
                let folder = tempfile::tempdir().unwrap();
                register_sample(&session, ROWS);
                let outcome = copy(&session, query, folder.path(), rest).await;
                assert!(!sides.is_empty() || (writer_metric(&outcome, "gpu_pages") > 0) == is_on_device);
                sides.push(folder);
            }
            let [ours, stock] = [0, 1].map(|side| files_in(sides[side].path()));
            assert!(ours.len() == stock.len() && ours.len() >= 2);
            for (ours, stock) in ours.iter().zip(&stock) {
                assert_eq!(
                    ours.parent().unwrap().strip_prefix(&sides[0]),
                    stock.parent().unwrap().strip_prefix(&sides[1])
                );
                inspect(ours).assert_holds_what(stock);
            }
        }
    }
}

/// The three ways, and the stock sink.
fn all_sinks() -> impl Iterator<Item = SessionConfig> {
    ways().into_iter().map(|(config, _)| config).chain([cpu_config().set_bool("gpu_sort.parquet_writer", false)])
}

#[tokio::test(flavor = "multi_thread")]
async fn partition_values_stay_text_and_null_has_a_folder_of_its_own() {
    for config in all_sinks() {
        let (folder, reader) = (tempfile::tempdir().unwrap(), stock_session());
        let query = include_str!("cases/hive_partition_values.sql");
        copy(&session(config), query, folder.path(), "PARTITIONED BY (part)").await;
        let files = files_in(folder.path());
        let folders: BTreeSet<_> =
            files.iter().map(|file| file.parent().unwrap().strip_prefix(&folder).unwrap().to_str().unwrap()).collect();
        assert!(folders.len() == 12 && folders.iter().all(|name| !name.contains('/')), "{folders:?}");
        let expected = ["part=", "part=__HIVE_DEFAULT_PARTITION__", "part=k %3D v"];
        assert!(expected.iter().all(|name| folders.contains(name)), "{folders:?}");
        for ids in files.iter().map(|file| integers(&read(file), "id")) {
            assert!(ids.len() == 500 && ids.is_sorted_by(|a, b| a > b));
        }
        let location = folder.path().display();
        run(
            &reader,
            &format!("CREATE EXTERNAL TABLE h STORED AS PARQUET PARTITIONED BY (part) LOCATION '{location}/'"),
        )
        .await;
        let found = run(&reader, "SELECT DISTINCT part FROM h").await.last_column();
        for text in ["", "in/out", "in%2Fout", "trailing/", "k = v", "50%", "Zürich", "08:30+01?#", "{a*b}"] {
            let count = run(&reader, &format!("SELECT count(id) FROM h WHERE part = '{text}'")).await.last_column();
            assert!(found.iter().any(|value| value == text) && count == ["500"], "{text}: {count:?} in {found:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_ascii_character_is_found_again_in_a_partition_value() {
    let query = "SELECT 'a' || chr(value) AS p, value FROM range(1, 128) WHERE chr(value) <> '=' ORDER BY value";
    for config in [cpu_config(), cpu_config().set_bool("gpu_sort.parquet_writer", false)] {
        let (folder, reader) = (tempfile::tempdir().unwrap(), stock_session().enable_url_table());
        copy(&session(config), query, folder.path(), "PARTITIONED BY (p)").await;
        let table = reader.table(format!("\"{}/\"", folder.path().display())).await.unwrap();
        for character in (1..128).map(char::from).filter(|&character| character != '=') {
            let rows = table.clone().filter(col("p").eq(lit(format!("a{character}")))).unwrap();
            assert_eq!(rows.count().await.unwrap(), 1, "{character:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_that_some_reader_would_misread_is_refused_by_name() {
    for config in all_sinks() {
        let (folder, session) = (tempfile::tempdir().unwrap(), session(config));
        for (value, column, named) in [
            ("k=v", "p", "'k=v' of the partition column p"),
            ("__HIVE_DEFAULT_PARTITION__", "p", "take that folder for NULL"),
            ("plain", "größe", "column \"größe\""),
        ] {
            let query = format!(
                "SELECT value, CASE value WHEN 70 THEN '{value}' ELSE 'a' END AS \"{column}\" FROM range(99) ORDER BY 1 DESC"
            );
            let sql = copy_statement(&query, &folder.path().join("out"), &format!("PARTITIONED BY ({column})"));
            let error = try_run(&session, &sql).await.err().unwrap().to_string();
            assert!(error.contains(named) && is_empty(folder.path()), "{error}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_that_would_spoil_its_table_is_refused() {
    for (config, data_type) in all_sinks().flat_map(|config| ["INT", "DATE", "TEXT"].map(|it| (config.clone(), it))) {
        let (folder, session) = (tempfile::tempdir().unwrap(), session(config));
        let rest = format!("PARTITIONED BY (p) WITH ORDER (x) LOCATION '{}/'", folder.path().display());
        run(&session, &format!("CREATE EXTERNAL TABLE h (x BIGINT, p {data_type}) STORED AS PARQUET {rest}")).await;
        let insert = |p| format!("INSERT INTO h SELECT -value, CAST(CAST({p} AS INT) AS {data_type}) FROM range(6)");
        run(&session, &insert("value % 2")).await;
        let error = try_run(&session, &insert("nullif(value, 4)")).await.err().unwrap().to_string();
        assert!(error.contains("NULL of the partition column p"), "{error}");
        assert_eq!(run(&session, "SELECT count(p) FROM h").await.last_column(), ["6"]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_partitions_than_the_pool_has_room_for_get_one_sorted_file_each() {
    const PARTS: usize = 1500;
    // The second query's rows do not fit in memory while they wait for their files.
    for (padding, has_spilled) in [(1, false), (600, true)] {
        let (folder, runtime) = (tempfile::tempdir().unwrap(), runtime_with_pool(8 << 20));
        let config =
            cpu_config().with_target_partitions(1).with_batch_size(500).with_sort_spill_reservation_bytes(1 << 20);
        let query = format!(
            "SELECT -value AS id, repeat('x', {padding}) || value AS s, value % {PARTS} AS p FROM range({}) ORDER BY id",
            10 * PARTS
        );
        let outcome =
            copy(&session_with_runtime(config, runtime.clone()), &query, folder.path(), "PARTITIONED BY (p)").await;
        assert_eq!(outcome.plan.metrics().unwrap().spill_count().unwrap_or(0) > 0, has_spilled);
        assert_eq!((files_in(folder.path()).len(), runtime.memory_pool.reserved()), (PARTS, 0));
        for part in 0..PARTS {
            let expected: Vec<_> = (0..10).rev().map(|turn| Some(-((turn * PARTS + part) as i64))).collect();
            assert_eq!(integers(&read(&files_in(&folder.path().join(format!("p={part}")))[0]), "id"), expected);
        }
    }
}
