//! A limit's cutoff keeps the scan of a Parquet file from reading row groups.

use std::path::Path;

use datafusion::physical_plan::metrics::MetricValue;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::harness::*;

const ROWS: usize = 200_000;
const FILES: usize = 20;

/// Files in ascending order of `n`, `text` and `coded`. Within each the rows are not in order.
async fn write_files(folder: &Path) {
    for file in 0..FILES {
        let n = format!("{} + value * 7919 % {}", file * ROWS / FILES, ROWS / FILES);
        let text = format!("lpad(CAST({n} AS TEXT), 20, '0')");
        let rows = format!(
            "SELECT {n} AS n, {text} AS text, arrow_cast({text}, 'Dictionary(Int32, Utf8)') AS coded FROM range({})",
            ROWS / FILES
        );
        run(&stock_session(), &format!("COPY ({rows}) TO '{}/{file:02}.parquet'", folder.display())).await;
    }
}

async fn query(session: SessionContext, folder: &Path, key: &str) -> (Outcome, usize) {
    session.register_parquet("t", folder.to_str().unwrap(), Default::default()).await.unwrap();
    let outcome = run(&session, &format!("SELECT * FROM t ORDER BY {key} LIMIT 2500")).await;
    let scan = std::iter::successors(Some(&outcome.plan), |node| node.children().pop()).last().unwrap();
    let scanned = scan.metrics().unwrap().sum(|metric| matches!(metric.value(), MetricValue::OutputRows(_)));
    (outcome, scanned.unwrap().as_usize())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scan_reads_no_more_than_under_top_k() {
    let folder = tempfile::tempdir().unwrap();
    write_files(folder.path()).await;
    // With one partition, the rows that are read do not depend on timing.
    let alone = |config: SessionConfig| config.with_target_partitions(1);
    let cold = forced_config().set_str("gpu_sort.min_rows", "auto").set_str("gpu_sort.device", "997");
    for key in ["n", "text NULLS FIRST", "coded"] {
        let (expected, by_stock) =
            query(SessionContext::new_with_config(alone(stock_config())), folder.path(), key).await;
        assert!(by_stock < ROWS / 4, "stock reads {by_stock} rows for {key}");
        for (config, is_on_device) in [(forced_config(), true), (cold.clone(), false)] {
            let (outcome, scanned) = query(session(alone(config)), folder.path(), key).await;
            outcome.assert_same_rows(&expected);
            assert_eq!((outcome.sorts().len(), outcome.placement().0 > 0), (1, is_on_device));
            assert!(scanned <= by_stock, "{scanned} rows for {key}, against {by_stock}");
        }
    }
}
