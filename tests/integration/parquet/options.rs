//! Writer options, the ways to ask for a write, and the writes that stay with the stock sink.

use std::fs;
use std::sync::Arc;

use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::memory::InMemory;
use datafusion::prelude::col;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::inspect::{Inspected, inspect, read};
use super::{copy, copy_statement, files_in, is_empty, writer_metric};
use crate::harness::*;

const ROWS: usize = 5000;
const SORTED: &str = "SELECT * FROM t ORDER BY k DESC, id";

#[tokio::test(flavor = "multi_thread")]
async fn every_option_gives_what_it_gives_with_the_stock_sink() {
    let (folder, sessions) = (tempfile::tempdir().unwrap(), [session(forced_config()), stock_session()]);
    sessions.iter().for_each(|session| register_sample(session, ROWS));
    let files = ["ours", "stock"].map(|name| folder.path().join(name).with_extension("parquet"));
    for (options, device_columns) in [
        ("'format.max_row_group_size' 777", 3),
        ("'format.dictionary_enabled' false, 'format.created_by' 'a test', 'format.metadata::key' 'value'", 3),
        ("'format.statistics_enabled' 'none', 'format.skip_arrow_metadata' true", 3),
        ("'format.statistics_enabled' 'chunk', 'format.statistics_truncate_length' 5", 3),
        ("'format.column_index_truncate_length' 3, 'format.dictionary_page_size_limit' 900", 3),
        ("'format.bloom_filter_enabled::s' true, 'format.compression::k' 'gzip(1)'", 1),
        ("'format.encoding::id' 'delta_binary_packed', 'format.dictionary_enabled::id' false", 2),
        ("'format.bloom_filter_on_write' true, 'format.bloom_filter_fpp' 0.001", 0),
        ("'format.writer_version' '2.0'", 0),
    ] {
        let outcome = copy(&sessions[0], SORTED, &files[0], &format!("OPTIONS ({options})")).await;
        copy(&sessions[1], SORTED, &files[1], &format!("OPTIONS ({options})")).await;
        let [ours, stock] = [&files[0], &files[1]].map(|file| inspect(file));
        ours.assert_holds_what(&files[1]);
        assert_eq!(writer_metric(&outcome, "gpu_chunks"), device_columns * ours.metadata.num_row_groups(), "{options}");
        assert_eq!(writer_metric(&outcome, "rows_written"), ROWS);
        let has_dictionary = |file: &Inspected| file.metadata.row_group(0).column(1).dictionary_page_offset().is_some();
        assert_eq!(has_dictionary(&ours), has_dictionary(&stock), "{options}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_obeyed_goes_to_the_stock_sink_and_explain_says_why() {
    let folder = tempfile::tempdir().unwrap();
    for (config, options, reason) in [
        (forced_config(), "OPTIONS ('format.allow_single_file_parallelism' false)", "allow_single_file_parallelism"),
        (forced_config(), "OPTIONS ('format.content_defined_chunking.enabled' true)", "content-defined"),
        (forced_config().set_bool("gpu_sort.parquet_writer", false), "", "gpu_sort.parquet_writer is false"),
    ] {
        let (session, file) = (session(config), folder.path().join("x.parquet"));
        register_sample(&session, ROWS);
        let plan = copy(&session, SORTED, &file, options).await.plan_text();
        assert!(plan.starts_with("DataSinkExec") && plan.contains(&format!("stock_writer=[{reason}")), "{plan}");
        assert_eq!(read(&file).num_rows(), ROWS);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn projections_and_limits_write_the_rows_of_their_query() {
    let (folder, sessions) =
        (tempfile::tempdir().unwrap(), [session(forced_config()), session(warm_config()), stock_session()]);
    sessions.iter().for_each(|session| register_sample(session, ROWS));
    for query in [
        "SELECT s FROM t ORDER BY k, id",
        "SELECT s, id AS a, id AS b FROM t ORDER BY id DESC LIMIT 2500",
        "SELECT upper(s), k + 1 FROM t ORDER BY s, id LIMIT 3000 OFFSET 9",
        "SELECT k * 2 AS twice, arrow_cast(s, 'Dictionary(Int16, Utf8)') FROM t ORDER BY id % 7, id",
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY id) FROM t ORDER BY k, id",
    ] {
        let files = ["forced", "default", "stock"].map(|name| folder.path().join(name).with_extension("parquet"));
        for (session, file) in sessions.iter().zip(&files) {
            copy(session, query, file, "").await;
        }
        files[..2].iter().for_each(|ours| inspect(ours).assert_holds_what(&files[2]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn insert_into_an_ordered_table_on_any_store_checks_its_nulls() {
    let session = session(forced_config());
    session.register_object_store(ObjectStoreUrl::parse("memory://").unwrap().as_ref(), Arc::new(InMemory::new()));
    register_sample(&session, ROWS);
    run(&session, "CREATE EXTERNAL TABLE o (id BIGINT, k BIGINT NOT NULL) STORED AS PARQUET LOCATION 'memory:///o/' WITH ORDER (k, id)").await;

    let error = try_run(&session, "INSERT INTO o SELECT id, k FROM t").await.err().unwrap().to_string();
    assert!(error.contains("has null but schema specifies non-nullable"), "{error}");
    let inserted = run(&session, "INSERT INTO o SELECT id, k FROM t WHERE k >= 0").await;
    assert!(writer_metric(&inserted, "gpu_pages") > 0);
    let expected = run(&session, "SELECT id, k FROM t WHERE k >= 0 ORDER BY k, id").await;
    run(&session, "SELECT * FROM o ORDER BY k, id").await.assert_same_rows(&expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_data_frame_is_written_in_the_same_way() {
    let (folder, session) = (tempfile::tempdir().unwrap(), session(forced_config().with_batch_size(100)));
    register_sample(&session, ROWS);
    let options = DataFrameWriteOptions::new().with_sort_by(vec![col("id").sort(false, true)]);
    session
        .table("t")
        .await
        .unwrap()
        .write_parquet(&format!("{}/", folder.path().display()), options, None)
        .await
        .unwrap();
    let expected = run(&session, "SELECT * FROM t ORDER BY id DESC").await;
    let batches = files_in(folder.path()).iter().map(|file| inspect(file).rows).collect();
    Outcome { plan: Arc::clone(&expected.plan), batches }.assert_same_rows(&expected);
}

#[cfg(feature = "proto")]
#[tokio::test(flavor = "multi_thread")]
async fn the_node_travels_through_the_codec() {
    let (folder, session) = (tempfile::tempdir().unwrap(), session(forced_config()));
    register_sample(&session, ROWS);
    let file = folder.path().join("x.parquet");
    let decoded = crate::proto::received_plan(&session, &super::copy_statement(SORTED, &file, "")).await;
    assert!(writer_metric(&execute(&session, decoded).await.unwrap(), "gpu_pages") > 0);
    assert_eq!(inspect(&file).metadata.row_group(0).sorting_columns().unwrap().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_that_asks_for_the_stock_sink_can_read_what_it_has_written() {
    use datafusion::datasource::physical_plan::parquet::ParquetSink;
    use datafusion::datasource::sink::DataSinkExec;

    let folder = tempfile::tempdir().unwrap();
    let session = session(forced_config().set_bool("gpu_sort.parquet_writer", false));
    register_sample(&session, 100);
    let outcome = copy(&session, SORTED, &folder.path().join("x.parquet"), "").await;
    let sink = outcome.plan.downcast_ref::<DataSinkExec>().unwrap().sink();
    let written = sink.downcast_ref::<ParquetSink>().unwrap().written();
    assert_eq!(Vec::from_iter(written.values().map(|footer| footer.file_metadata().num_rows())), [100]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_option_that_cannot_be_obeyed_is_refused_by_name() {
    let (folder, session) = (tempfile::tempdir().unwrap(), session(forced_config()));
    register_sample(&session, 100);
    for (name, value) in [
        ("max_row_group_size", "0"),
        ("write_batch_size", "0"),
        ("data_page_row_count_limit", "0"),
        ("statistics_truncate_length", "0"),
        ("maximum_parallel_row_group_writers", "0"),
        ("bloom_filter_fpp::s", "1"),
        ("statistics_enabled", "some"),
        ("encoding", "rle_dictionary"),
        ("encoding", "delta_binary_packed"),
        ("compression", "lzo"),
        ("crypto.factory_options.key", "secret"),
    ] {
        for query in [SORTED, "SELECT * FROM t"] {
            let sql = copy_statement(
                query,
                &folder.path().join("x.parquet"),
                &format!("OPTIONS ('format.{name}' '{value}')"),
            );
            let error = try_run(&session, &sql).await.err().unwrap().to_string();
            assert!(error.contains(name.trim_end_matches(".key")) && is_empty(folder.path()), "{name}: {error}");
        }
    }
    let sql = copy_statement(SORTED, &folder.path().join("x.parquet"), "OPTIONS ('format.compression::typo' 'snappy')");
    assert!(try_run(&session, &sql).await.err().unwrap().to_string().contains("the column typo"));
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_on_the_sizes_of_row_groups_and_pages_are_obeyed() {
    let (folder, session) = (tempfile::tempdir().unwrap(), session(forced_config().with_batch_size(500)));
    let file = folder.path().join("x.parquet");
    register_sample(&session, ROWS);
    copy(&session, SORTED, &file, "OPTIONS ('format.max_row_group_bytes' 20000)").await;
    let reader = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(&file).unwrap()).unwrap();
    assert!(reader.metadata().num_row_groups() > 3 && read(&file).num_rows() == ROWS);
    for option in ["'format.data_pagesize_limit' 0", "'format.data_page_row_count_limit' 1024"] {
        copy(&session, SORTED, &file, &format!("OPTIONS ({option})")).await;
        let written = inspect(&file);
        assert!(written.pages[0][0].len() >= 4 && written.rows.num_rows() == ROWS, "{option}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_encrypted_file_has_no_plaintext_and_keeps_its_nans() {
    const KEY: &str = "30313233343536373839303132333435";
    let (folder, session) = (tempfile::tempdir().unwrap(), session(forced_config()));
    let query =
        "SELECT 'a secret' AS s, CASE value WHEN 7 THEN 'NaN'::DOUBLE ELSE value END AS x FROM range(99) ORDER BY x";
    let options = format!(
        "OPTIONS ('format.compression' 'uncompressed', 'format.crypto.file_encryption.encrypt_footer' true, \
         'format.crypto.file_encryption.footer_key_as_hex' '{KEY}')"
    );
    let file = folder.path().join("x.parquet");
    copy(&session, query, &file, &options).await;
    let bytes = fs::read(&file).unwrap();
    assert!(bytes.ends_with(b"PARE") && !bytes.windows(6).any(|text| text == b"secret"));
    let options = format!("OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' '{KEY}')");
    run(&session, &format!("CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION '{}' {options}", file.display())).await;
    assert_eq!(run(&session, "SELECT s FROM e WHERE x = 'NaN'::DOUBLE").await.last_column(), ["a secret"]);
}
