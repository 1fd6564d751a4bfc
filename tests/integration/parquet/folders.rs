//! Writes to a folder.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::prelude::SessionConfig;

use super::inspect::inspect;
use super::{copy, files_in, writer_metric};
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

#[tokio::test(flavor = "multi_thread")]
async fn partition_values_stay_text_and_null_has_a_folder_of_its_own() {
    for (config, _) in ways() {
        let (folder, reader) = (tempfile::tempdir().unwrap(), stock_session());
        copy(&session(config), include_str!("cases/hive_partition_values.sql"), folder.path(), "PARTITIONED BY (part)")
            .await;
        let files = files_in(folder.path());
        let folders: BTreeSet<_> =
            files.iter().map(|file| file.parent().unwrap().strip_prefix(&folder).unwrap().to_str().unwrap()).collect();
        assert!(folders.len() == 12 && folders.iter().all(|name| !name.contains('/')), "{folders:?}");
        assert!(["part=", "part=__HIVE_DEFAULT_PARTITION__"].iter().all(|name| folders.contains(name)), "{folders:?}");
        for ids in files.iter().map(|file| integers(&inspect(file).rows, "id")) {
            assert!(ids.len() == 500 && ids.is_sorted_by(|a, b| a > b));
        }
        let location = folder.path().display();
        run(
            &reader,
            &format!("CREATE EXTERNAL TABLE h STORED AS PARQUET PARTITIONED BY (part) LOCATION '{location}/'"),
        )
        .await;
        let texts = run(&reader, "SELECT DISTINCT part FROM h").await.text();
        assert!(
            ["in/out", "in%2Fout", "trailing/", "k=v", "50%", "Zürich", "08:30+01?#"]
                .iter()
                .all(|text| texts.contains(text)),
            "{texts}"
        );
    }
}
