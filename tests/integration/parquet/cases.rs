//! Queries that show faults which Parquet writers have had. Each file says which.

use std::path::Path;
use std::process::Command;

use datafusion::prelude::SessionContext;

use super::inspect::{Inspected, inspect};
use super::{copy, writer_metric};
use crate::harness::*;

const CODECS: [&str; 7] = ["uncompressed", "snappy", "zstd(3)", "gzip(6)", "brotli(1)", "lz4", "lz4_raw"];

macro_rules! cases {
    ($($name:ident),*) => { [$((stringify!($name), include_str!(concat!("cases/", stringify!($name), ".sql")))),*] };
}

const CASES: [(&str, &str); 8] = cases![
    float_nan_statistics,
    integer_and_decimal_bounds,
    null_counts_and_null_pages,
    dictionary_fallback_and_huge_strings,
    nullable_structs_and_lists,
    timestamps_with_zones,
    empty_result,
    hive_partition_values
];

/// Leaves `NAME.CODEC.ours` and `NAME.CODEC.stock` in `folder`.
async fn write_both(folder: &Path, (name, query): (&str, &str), codec: &str) -> [std::path::PathBuf; 2] {
    let options = format!("OPTIONS ('format.compression' '{codec}')");
    let files =
        ["ours", "stock"].map(|side| folder.join(format!("{name}.{}.{side}", codec.split('(').next().unwrap())));
    let outcome = copy(&session(forced_config()), query, &files[0], &options).await;
    outcome.assert_same_rows(&copy(&stock_session(), query, &files[1], &options).await);
    let is_on_device = CODECS[..3].contains(&codec) && name != "empty_result";
    assert_eq!(writer_metric(&outcome, "gpu_pages") > 0, is_on_device, "{name} with {codec}");
    files
}

async fn check(name: &str) -> Inspected {
    let (folder, case) = (tempfile::tempdir().unwrap(), CASES.into_iter().find(|case| case.0 == name).unwrap());
    let mut last = None;
    for codec in CODECS.into_iter().rev() {
        let [ours, stock] = write_both(folder.path(), case, codec).await;
        let [our_bytes, stock_bytes] = [&ours, &stock].map(|file| file.metadata().unwrap().len());
        assert!(
            our_bytes <= stock_bytes + stock_bytes / 20,
            "{name} with {codec}: {our_bytes} and {stock_bytes} bytes"
        );
        last.insert(inspect(&ours)).assert_holds_what(&stock);
    }
    last.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn floats_with_a_nan_have_no_bounds_that_hide_it() {
    let file = check("float_nan_statistics").await;
    let statistics = |leaf| file.metadata.row_group(0).column(leaf).statistics().unwrap();
    assert!(
        (1..5).all(|leaf| statistics(leaf).min_bytes_opt().is_none() && statistics(leaf).max_bytes_opt().is_none())
    );
    assert!((1..5).all(|leaf| file.metadata.row_group(0).column(leaf).column_index_offset().is_none()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dictionary_that_fills_up_and_huge_values_keep_pages_small() {
    let file = check("dictionary_fallback_and_huge_strings").await;
    assert!(file.pages[0][1].iter().all(|&(_, bytes)| bytes < 1_100_000));
    assert!(file.pages[0][2].iter().all(|&(_, bytes)| bytes < 4_300_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn bounds_of_integers_and_decimals() {
    check("integer_and_decimal_bounds").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_of_nulls() {
    check("null_counts_and_null_pages").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nested_columns_timestamps_and_no_rows() {
    for name in ["nullable_structs_and_lists", "timestamps_with_zones", "hive_partition_values"] {
        check(name).await;
    }
    assert_eq!(check("empty_result").await.rows.num_columns(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn datafusion_reads_the_right_rows_back() {
    for config in [forced_config(), cpu_config(), cpu_config().set_bool("gpu_sort.parquet_writer", false)] {
        check_what_datafusion_reads(&session(config)).await;
    }
}

async fn check_what_datafusion_reads(session: &SessionContext) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("x.parquet");
    let nans = "SELECT value AS id, CASE WHEN value % 100 = 37 AND value < 1000 THEN 'NaN'::DOUBLE ELSE value END AS x \
                FROM range(3000) ORDER BY id DESC";
    let nested =
        "SELECT named_struct('a', 1, 'b', 2) AS s, value % 3 AS z, value AS k FROM range(1, 7) ORDER BY k DESC";
    for (query, codec, question, answer) in [
        (nans, "zstd(1)", "count(*) FROM 'F' WHERE x = 'NaN'::DOUBLE", "10"),
        (nans, "gzip(1)", "count(*) FROM 'F' WHERE x = 'NaN'::DOUBLE", "10"),
        (nans.trim_end_matches("ORDER BY id DESC"), "snappy", "count(*) FROM 'F' WHERE x = 'NaN'::DOUBLE", "10"),
        (CASES[0].1, "zstd(1)", "count(*) FROM 'F' WHERE with_inf = 'NaN'::FLOAT", "10000"),
        // Only the last row group has a NaN, and the others' bounds must not stand for the file.
        (nans, "zstd(1)", "count(*) FROM 'F' WHERE x < 5", "5"),
        (nans, "zstd(1)", "min(x) FROM 'F'", "0.0"),
        (nested, "zstd(1)", "z FROM 'F' ORDER BY z DESC", "2 2 1 1 0 0"),
        (nested, "zstd(1)", "k FROM 'F' ORDER BY k DESC", "6 5 4 3 2 1"),
        (CASES[2].1, "snappy", "count(*) FROM 'F' WHERE k >= 0", "5000"),
    ] {
        let options = format!("OPTIONS ('format.max_row_group_size' 1000, 'format.compression' '{codec}')");
        if copy(session, query, &file, &options).await.plan.name() == "GpuParquetSinkExec" {
            inspect(&file);
        }
        let read = run(
            &stock_session().enable_url_table(),
            &format!("SELECT {}", question.replace("'F'", &format!("'{}'", file.display()))),
        )
        .await;
        let text = read.text();
        let values: Vec<_> = text.lines().skip(3).map(|line| line.trim_matches(['|', ' ', '+', '-'])).collect();
        assert_eq!(values.join(" ").trim(), answer, "{question}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a Python with PyArrow and DuckDB, which GPU_SORT_TEST_PYTHON names"]
async fn pyarrow_and_duckdb_read_the_same_as_from_stocks_files() {
    let folder = tempfile::tempdir().unwrap();
    for (case, codec) in CASES.into_iter().flat_map(|case| CODECS.map(|codec| (case, codec))) {
        write_both(folder.path(), case, codec).await;
    }
    for codec in ["snappy", "zstd(3)"] {
        write_both(folder.path(), ("compressed_on_device", super::compression::QUERY), codec).await;
    }
    copy(&session(forced_config()), CASES[7].1, &folder.path().join("hive"), "PARTITIONED BY (part)").await;
    let python = std::env::var("GPU_SORT_TEST_PYTHON").unwrap_or("python3".into());
    let output = Command::new(python).args(["-c", include_str!("readers.py")]).arg(folder.path()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains("58 files"), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_of_lists_with_as_many_nulls_as_rows_is_not_a_page_of_nulls() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("x.parquet");
    copy(&session(forced_config()), "SELECT value, [value, NULL] FROM range(9) ORDER BY 1 DESC", &file, "").await;
    assert!(inspect(&file).metadata.row_group(0).column(1).column_index_offset().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn no_kind_of_column_is_much_larger_than_stocks() {
    let folder = tempfile::tempdir().unwrap();
    let scattered = "value * 2654435761 % 4294967291";
    let columns = [
        "value".into(),
        "value / 2".into(),
        "value / 11".into(),
        "CAST(value / 100 AS INT)".into(),
        "CASE WHEN value % 1000 > 3 THEN value % 7 = 0 END".into(),
        format!("CASE WHEN {scattered} % 10 = 0 THEN value % 3 END"),
        format!("CAST({scattered} % 25000 AS INT)"),
        format!("{scattered} % 25000"),
        format!("{scattered} % 9000 * 0.37"),
        format!("CAST(1000003 * ({scattered} % 28000) AS TEXT) || ' has a long tail that compresses well'"),
    ];
    let columns: Vec<_> = columns.iter().enumerate().map(|(index, column)| format!("{column} AS c{index}")).collect();
    let query = format!("SELECT {} FROM range(30000) ORDER BY c0 DESC", columns.join(", "));
    for codec in &CODECS[..3] {
        let [ours, stock] =
            write_both(folder.path(), ("sizes", &query), codec).await.map(|file| inspect(&file).metadata);
        for (ours, stock) in ours.row_group(0).columns().iter().zip(stock.row_group(0).columns()) {
            let [our_bytes, stock_bytes] = [ours, stock].map(|chunk| chunk.compressed_size());
            assert!(
                our_bytes <= stock_bytes + stock_bytes / 20,
                "{} with {codec}: {our_bytes} and {stock_bytes}",
                ours.column_path()
            );
        }
    }
}
