//! `ORDER BY` and sorted `COPY`, range by range.

use std::path::Path;

use ballista::prelude::SessionContextExt;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;

use super::loopback::Task;
use super::{Bench, ORDER_BY, ROWS, total};
use crate::harness::*;
use crate::parquet::files_in;
use crate::parquet::inspect::inspect;

impl Bench {
    /// Those of the last stage of the latest job.
    fn last_tasks(&self) -> Vec<Task> {
        self.cluster.last_job().unwrap().pop().unwrap()
    }

    async fn uses_ranges(&self, sql: &str) -> bool {
        let explained = self.query(&format!("EXPLAIN ANALYZE {sql}")).await.unwrap();
        assert!(!(explained.contains("RangeRouteExec") && explained.contains("SortPreservingMerge")), "{explained}");
        explained.contains("RangeRouteExec")
    }

    /// Returns the rows of each file, in the order of their names.
    async fn copy(&self, query: &str, to: &Path, rest: &str) -> Vec<RecordBatch> {
        let count =
            self.query(&format!("COPY ({query}) TO '{}/' STORED AS PARQUET {rest}", to.display())).await.unwrap();
        assert!(count.contains(&format!("| {ROWS} ")), "{count}");
        files_in(to).iter().map(|file| inspect(file).rows).collect()
    }
}

/// Tied rows are equal in all these, so there is one right result.
const SKEWED_AND_PRESORTED: [&str; 7] = [
    "SELECT id, s FROM t ORDER BY id",
    "SELECT id % 3 AS three, s, id FROM t ORDER BY three DESC, s DESC, id",
    "SELECT id % 3 AS three FROM t ORDER BY three",
    "SELECT CASE WHEN id % 2 = 0 THEN k END AS half FROM t ORDER BY half NULLS FIRST",
    "SELECT id FROM t ORDER BY repeat('a long prefix ', 20) || s, -id",
    "SELECT arrow_cast(s, 'Dictionary(Int16, Utf8)') AS word, id FROM t ORDER BY word, struct(k, id) DESC",
    "SELECT k - k AS zero FROM t ORDER BY zero",
];

#[tokio::test(flavor = "multi_thread")]
async fn ranges_are_in_order_and_balanced_whatever_the_keys() {
    let bench = Bench::start(true).await;
    bench.set(&["ballista.scheduler.max_partitions_per_task = 1"]).await;
    for sql in SKEWED_AND_PRESORTED {
        bench.assert_as_stock(sql).await;
        let tasks = bench.last_tasks();
        assert!(
            tasks.len() == 4 && tasks.iter().all(|task| task.partitions == 1 && task.rows <= 2 * ROWS / 4),
            "{tasks:?} for {sql}"
        );
        assert_eq!(tasks.iter().map(|task| task.rows).sum::<usize>(), ROWS);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_of_any_type_reach_their_range_however_the_shuffle_is_set() {
    let bench = Bench::start(true).await;
    let columns = "id, k, s, arrow_cast(k % 100, 'Int16') AS small, id * 1000000000000000 AS large, k / 7.0 AS real,
        arrow_cast(k, 'Decimal128(20, 3)') AS exact, arrow_cast(id, 'Timestamp(Second, Some(\"+02:00\"))') AS time,
        id % 2 = 0 AS even, [s, NULL, 'a value that is not inline'] AS list, struct(k, s) AS pair,
        arrow_cast(s, 'Dictionary(Int32, Utf8)') AS word, arrow_cast(s, 'LargeBinary') AS bytes";
    let file = bench.folder.path().join("wide.parquet");
    run(&bench.stock, &format!("COPY (SELECT {columns} FROM t) TO '{}'", file.display())).await;
    for session in [&bench.client, &bench.stock] {
        session.register_parquet("wide", file.to_str().unwrap(), Default::default()).await.unwrap();
    }
    let sql = "SELECT *, NULL AS nothing, struct(arrow_cast(s, 'Utf8View')) AS view FROM wide ORDER BY k DESC, id";
    for setting in [
        "datafusion.execution.batch_size = 100",
        "ballista.shuffle.sort_based.memory_limit_per_task_bytes = 1",
        "ballista.shuffle.remote_read_prefer_flight = true",
    ] {
        bench.set(&[setting]).await;
        bench.assert_as_stock(sql).await;
        assert!(bench.uses_ranges(sql).await, "{setting}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_of_views_that_a_cpu_has_sorted_is_stored_with_only_its_own_strings() {
    let bench = Bench::start(true).await;
    bench.set(&["gpu_sort.fallback = true", "gpu_sort.device_memory_limit = 0"]).await;
    bench.set(&["datafusion.execution.batch_size = 100"]).await;
    let sql = "SELECT arrow_cast(s || repeat('.', 100), 'Utf8View') FROM t ORDER BY k, id";
    bench.assert_as_stock(sql).await;
    for batch in bench.client.sql(sql).await.unwrap().collect().await.unwrap() {
        let views = batch.column(0).as_string_view();
        assert_eq!(views.data_buffers().iter().map(|it| it.len()).sum::<usize>(), views.total_buffer_bytes_used());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_range_is_written_where_it_was_sorted() {
    let (bench, folder) = (Bench::start(true).await, tempfile::tempdir().unwrap());
    for (index, sql) in SKEWED_AND_PRESORTED[..5].iter().chain(&[ORDER_BY]).enumerate() {
        let files = bench.copy(sql, &folder.path().join(index.to_string()), "").await;
        assert!(files.len() == 4 && files.iter().all(|file| file.num_rows() <= 2 * ROWS / 4), "{sql}");
        assert!(pretty_format_batches(&files).unwrap().to_string() == run(&bench.stock, sql).await.text(), "{sql}");
    }
    // No key that holds less than half a range is in two files.
    let files = bench.copy("SELECT k FROM t ORDER BY k", &folder.path().join("ties"), "").await;
    assert!(files.windows(2).all(|pair| pair[0].slice(pair[0].num_rows() - 1, 1) != pair[1].slice(0, 1)));
    assert_eq!(
        inspect(&files_in(&folder.path().join("ties"))[0]).metadata.row_group(0).sorting_columns().unwrap().len(),
        1
    );

    let files = bench
        .copy("SELECT id, id % 2 AS odd FROM t ORDER BY id", &folder.path().join("parts"), "PARTITIONED BY (odd)")
        .await;
    let expected = run(&bench.stock, "SELECT id FROM t ORDER BY id % 2, id").await.text();
    assert!(files.len() == 8 && pretty_format_batches(&files).unwrap().to_string() == expected);

    bench.query("CREATE VIEW events AS SELECT k, s, id AS time FROM t").await.unwrap();
    let of_manual = first_example(include_str!("../../../docs/cluster.md"));
    let copy = of_manual.replace("by_time/", &format!("{}/explained/", folder.path().display()));
    let explained = bench.query(&format!("EXPLAIN ANALYZE {copy}")).await.unwrap();
    assert!(total(&explained, "gpu_pages") >= 12.0 && total(&explained, "gpu_rows") == ROWS as f64, "{explained}");
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_small_inputs_and_single_files_keep_their_merge() {
    let (bench, folder) = (Bench::start(true).await, tempfile::tempdir().unwrap());
    assert!(bench.uses_ranges(ORDER_BY).await && !bench.uses_ranges(&format!("{ORDER_BY} LIMIT 5000")).await);
    assert!(!bench.uses_ranges(&format!("COPY ({ORDER_BY}) TO '{}/x.parquet'", folder.path().display())).await);
    bench.assert_as_stock("SELECT id FROM t WHERE s = 'none' ORDER BY s").await;
    let nothing = format!(
        "COPY (SELECT id FROM t WHERE s = 'none' ORDER BY s) TO '{}/' STORED AS PARQUET",
        folder.path().display()
    );
    assert!(bench.query(&nothing).await.unwrap().contains("| 0 "));
    bench.assert_as_stock("SELECT id FROM t WHERE id = 7 ORDER BY s").await;

    bench.set(&["gpu_sort.min_rows = 'auto'"]).await;
    assert!(!bench.uses_ranges(ORDER_BY).await);
    bench.set(&["gpu_sort.min_rows = 100"]).await;
    assert!(bench.uses_ranges(ORDER_BY).await);
    for sql in ["SELECT * FROM t WHERE id < 200 ORDER BY s", "SELECT s, count(*) FROM t GROUP BY s ORDER BY s"] {
        assert!(!bench.uses_ranges(sql).await, "{sql}");
    }
    bench.set(&["gpu_sort.ranges = false"]).await;
    assert!(!bench.uses_ranges(ORDER_BY).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn ballistas_other_planners_and_one_file_give_the_same_rows() {
    let bench = Bench::start(true).await;
    for (setting, uses_ranges) in
        [("ballista.planner.coalesce.enabled = true", true), ("ballista.planner.adaptive.enabled = false", false)]
    {
        bench.set(&[setting]).await;
        bench.assert_as_stock(ORDER_BY).await;
        assert_eq!(bench.uses_ranges(ORDER_BY).await, uses_ranges, "{setting}");
    }
    bench.set(&["ballista.planner.adaptive.enabled = true"]).await;
    let file = bench.folder.path().join("t/0.parquet");
    for session in [&bench.client, &bench.stock] {
        session.register_parquet("one", file.to_str().unwrap(), Default::default()).await.unwrap();
    }
    bench.assert_as_stock("SELECT * FROM one ORDER BY s, id").await;
    bench.assert_as_stock("SELECT a.id, b.s FROM t a JOIN t b ON a.id = 7999 - b.id ORDER BY b.s, a.id").await;
    let shuffled = bench.client.sql("SELECT id FROM t ORDER BY random()").await.unwrap().collect().await.unwrap();
    assert_eq!(shuffled.iter().map(RecordBatch::num_rows).sum::<usize>(), ROWS);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stock_client_gets_ranges_too() {
    let (bench, rows) = (Bench::start(false).await, 2_000_000);
    let file = bench.folder.path().join("large.parquet");
    run(&bench.stock, &format!("COPY (SELECT value * 7 % {rows} AS n FROM range({rows})) TO '{}'", file.display()))
        .await;
    let client = SessionContext::remote(&bench.cluster.url).await.unwrap();
    client.sql("SET datafusion.execution.target_partitions = 4").await.unwrap();
    client.register_parquet("large", file.to_str().unwrap(), Default::default()).await.unwrap();

    let batches = client.sql("SELECT n FROM large ORDER BY n").await.unwrap().collect().await.unwrap();
    let numbers =
        batches.iter().flat_map(|batch| datafusion::common::cast::as_int64_array(batch.column(0)).unwrap().values());
    assert!(numbers.copied().eq(0..rows));
    assert!(bench.last_tasks().iter().all(|task| task.rows < rows as usize));
    assert_eq!(["first.log", "second.log"].map(|name| bench.log(name)).concat().matches("as it is stored").count(), 4);
}
