//! The faults of DataFusion's scans. Each has one right answer, whoever reads the file.
//!
//! Each test also shows that stock still gets it wrong. If that part fails, delete the correction in `src/corrections`.

use datafusion::arrow::array::{Float32Array, Float64Array, Int64Array};
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion_gpu_sort::GpuSortRule;
use parquet::data_type::{Int96, Int96Type};
use parquet::encryption::encrypt::FileEncryptionProperties;
use parquet::file::metadata::SortingColumn;
use parquet::file::properties::WriterVersion;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::*;

/// The row's number as `c0`, and the values as `c1` and, with 32 bits, as `c2`.
pub fn write_floats(path: &Path, values: &[f64], rows_per_group: usize) {
    let rows = batch(vec![
        Arc::new(Int64Array::from_iter_values(0..values.len() as i64)),
        Arc::new(Float64Array::from(values.to_vec())),
        Arc::new(Float32Array::from_iter_values(values.iter().map(|&value| value as f32))),
    ]);
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(rows_per_group));
    write_batch(path, &rows, properties.set_write_batch_size(2).set_data_page_row_count_limit(2).build());
}

async fn last_column(session: SessionContext, path: &Path, sql: &str) -> String {
    run(&with_table(session, path).await, sql).await.last_column().join(" ")
}

fn pruned_row_groups(outcome: &Outcome) -> bool {
    let scan = std::iter::successors(Some(&outcome.plan), |node| node.children().pop()).last().unwrap();
    scan.metrics().unwrap().output_rows().unwrap_or(0) <= 2
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nan_among_equal_numbers_is_read_on_both_sides() {
    let folder = tempfile::tempdir().unwrap();
    let (path, sql) = (folder.path().join("t.parquet"), "SELECT c0, c1 FROM t ORDER BY c0 % 2, c0");
    write_floats(&path, &[1.0, f64::NAN, 1.0], 3);
    for (config, expected_decoders) in [(forced_config(), BY_DEVICE), (cpu_config(), BY_STOCK)] {
        let outcome = run(&with_table(session(config), &path).await, sql).await;
        assert_eq!((outcome.last_column().join(" "), decoders(&outcome)), ("1.0 1.0 NaN".into(), expected_decoders));
    }
    assert_eq!(last_column(stock_session(), &path, sql).await, "1.0 1.0 1.0", "stock no longer needs the correction");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_file_row_group_or_page_is_pruned_with_a_nan_that_passes() {
    let values = [7.0, 9.0, 1.0, f64::NAN, 8.0, -f64::NAN, 3.0, 4.0];
    for rows_per_group in [2, 8] {
        let folder = tempfile::tempdir().unwrap();
        write_floats(&folder.path().join("t.parquet"), &values, rows_per_group);
        for (condition, expected) in [
            ("c1 > 8", "1 3"),
            ("c2 > 100", "3"),
            ("c1 < 2", "2 5"),
            ("c1 = 'NaN'", "3"),
            ("c1 != 1 AND c0 IN (2, 3)", "3"),
            ("c1 BETWEEN 3 AND 4 OR c1 > 9", "3 6 7"),
        ] {
            let sql = format!("SELECT c0 FROM t WHERE {condition} ORDER BY c0 + 1");
            let filtering = cpu_config().set_bool("datafusion.execution.parquet.pushdown_filters", true);
            for config in [forced_config(), cpu_config(), filtering] {
                assert_eq!(last_column(session(config), folder.path(), &sql).await, expected, "{sql}");
            }
            assert_ne!(last_column(stock_session(), folder.path(), &sql).await, expected, "stock gets {sql} right");
        }
    }
}

/// Stock's plan of `sql` over `path`, with a scan such as a program builds by hand.
async fn plan_without_reader_factory(path: &Path, sql: &str) -> Arc<dyn ExecutionPlan> {
    let stock = plan(&with_table(stock_session(), path).await, sql).await;
    let by_hand = stock.transform_up(|node| {
        let scan = node.downcast_ref::<DataSourceExec>().and_then(|it| it.downcast_to_file_source::<ParquetSource>());
        let Some((config, source)) = scan else { return Ok(Transformed::no(node)) };
        let mut bare = ParquetSource::new(source.table_schema().clone());
        if let Some(filter) = source.filter() {
            bare = bare.with_predicate(filter);
        }
        let mut config = config.clone();
        config.file_source = bare.try_pushdown_projection(source.projection().unwrap())?.unwrap();
        Ok(Transformed::yes(DataSourceExec::from_data_source(config) as _))
    });
    by_hand.data().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_without_a_reader_factory_is_corrected() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    for (config, expected_decoders) in [(forced_config(), BY_DEVICE), (cpu_config(), BY_STOCK)] {
        let run_by_hand = async |sql| {
            let corrected =
                GpuSortRule::new().optimize(plan_without_reader_factory(&path, sql).await, config.options());
            execute(&session(config.clone()), corrected.unwrap()).await
        };
        for rows_per_group in [2, 8] {
            write_floats(&path, &[7.0, 9.0, 1.0, f64::NAN, 3.0, 4.0], rows_per_group);
            let outcome = run_by_hand("SELECT c0 FROM t WHERE c1 > 8 ORDER BY c0 + 1").await.unwrap();
            assert_eq!((outcome.last_column().join(" "), decoders(&outcome)), ("1 3".into(), expected_decoders));
        }
        write_int96(&path, &[EPOCH, YEAR_9999], false, WriterProperties::new());
        assert_names_the_int96_option(run_by_hand("SELECT time FROM t ORDER BY time").await);
    }
}

#[cfg(feature = "proto")]
#[tokio::test(flavor = "multi_thread")]
async fn a_scan_that_is_sent_stays_corrected() {
    let folder = tempfile::tempdir().unwrap();
    let (floats, times) = (folder.path().join("floats.parquet"), folder.path().join("times.parquet"));
    write_floats(&floats, &[7.0, 9.0, 1.0, f64::NAN], 2);
    write_int96(&times, &[EPOCH, YEAR_9999], false, WriterProperties::new());
    for (config, order) in [(forced_config(), "ORDER BY 1"), (cpu_config(), "ORDER BY 1"), (cpu_config(), "")] {
        let send_and_run = async |path, sql| {
            let session = with_table(session(config.clone().with_target_partitions(1)), path).await;
            execute(&session, crate::proto::received_plan(&session, &format!("{sql} {order}")).await).await
        };
        assert_eq!(send_and_run(&floats, "SELECT c0 FROM t WHERE c1 > 8").await.unwrap().last_column(), ["1", "3"]);
        assert_names_the_int96_option(send_and_run(&times, "SELECT time FROM t").await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_is_corrected_once_and_only_if_it_needs_that() {
    let folder = tempfile::tempdir().unwrap();
    write_floats(&folder.path().join("t.parquet"), &[7.0, 9.0, 1.0, f64::NAN], 2);
    let session = with_table(session(cpu_config()), folder.path()).await;
    for (condition, expected) in [("c1 > 8", 1), ("c0 > 2", 0), ("c1 BETWEEN 1 AND 2", 0)] {
        let planned = plan(&session, &format!("SELECT c0 FROM t WHERE {condition}")).await;
        let again = GpuSortRule::new().optimize(planned, cpu_config().options()).unwrap();
        let text = execute(&session, again).await.unwrap().plan_text();
        assert_eq!(text.matches("CorrectedScanExec").count(), expected, "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bloom_filter_does_not_hide_the_other_zero() {
    let folder = tempfile::tempdir().unwrap();
    let (path, sql) = (folder.path().join("t.parquet"), "SELECT c0 FROM t WHERE c0 = 0 ORDER BY c0 + 1");
    let rows = batch(vec![Arc::new(Float64Array::from(vec![-1.0, -0.0, 1.0]))]);
    write_batch(&path, &rows, WriterProperties::builder().set_bloom_filter_enabled(true).build());
    for config in [forced_config(), cpu_config()] {
        assert_eq!(last_column(session(config), &path, sql).await, "-0.0");
    }
    assert_eq!(last_column(stock_session(), &path, sql).await, "", "stock no longer needs the correction");
}

#[tokio::test(flavor = "multi_thread")]
async fn extremes_and_top_rows_see_a_nan() {
    let folder = tempfile::tempdir().unwrap();
    write_floats(&folder.path().join("a.parquet"), &[8.0, 9.0], 2);
    write_floats(&folder.path().join("b.parquet"), &[1.0, 2.0, f64::NAN], 3);
    for sql in ["SELECT max(c1) FROM t", "SELECT c1 FROM t ORDER BY c1 DESC LIMIT 1"] {
        for config in [forced_config(), cpu_config()] {
            assert_eq!(last_column(session(config.with_target_partitions(1)), folder.path(), sql).await, "NaN");
        }
        let stock = SessionContext::new_with_config(stock_config().with_target_partitions(1));
        assert_eq!(last_column(stock, folder.path(), sql).await, "9.0", "stock no longer needs the correction");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sorted_files_are_not_joined_end_to_end_over_a_nan() {
    let (folder, sql) = (tempfile::tempdir().unwrap(), "SELECT c0 FROM t ORDER BY c0");
    let order = vec![SortingColumn { column_idx: 0, descending: false, nulls_first: false }];
    for (name, values) in [("a.parquet", vec![1.0, 2.0, f64::NAN]), ("b.parquet", vec![3.0, 4.0])] {
        let properties = WriterProperties::builder().set_sorting_columns(Some(order.clone())).build();
        write_batch(&folder.path().join(name), &batch(vec![Arc::new(Float64Array::from(values))]), properties);
    }
    let ours = session(cpu_config().with_target_partitions(1));
    assert_eq!(last_column(ours, folder.path(), sql).await, "1.0 2.0 3.0 4.0 NaN");
    let stock = SessionContext::new_with_config(stock_config().with_target_partitions(1));
    assert_eq!(last_column(stock, folder.path(), sql).await, "1.0 2.0 NaN 3.0 4.0", "stock no longer needs this");
}

#[tokio::test(flavor = "multi_thread")]
async fn floats_still_prune_by_a_range_and_in_our_own_files() {
    let folder = tempfile::tempdir().unwrap();
    let (other, own) = (folder.path().join("other.parquet"), folder.path().join("own.parquet"));
    write_floats(&other, &[1.0, 2.0, 3.0, f64::NAN, 5.0, 6.0], 2);
    let rows = "SELECT value AS c0, CAST(value + 1 AS DOUBLE) AS c1 FROM range(6) ORDER BY c1";
    let copy = format!("COPY ({rows}) TO '{}' OPTIONS ('format.max_row_group_size' 2)", own.display());
    run(&session(cpu_config()), &copy).await;

    for (path, condition) in [(&other, "c1 BETWEEN 5 AND 6"), (&other, "c1 = 5 OR c1 = 6"), (&own, "c1 > 4")] {
        let session = with_table(session(cpu_config()), path).await;
        let outcome = run(&session, &format!("SELECT c0 FROM t WHERE {condition}")).await;
        assert_eq!(outcome.last_column(), ["4", "5"]);
        assert!(pruned_row_groups(&outcome), "{condition}");
    }
}

const EPOCH: (u32, u64) = (2_440_588, 0);
const YEAR_1: (u32, u64) = (1_721_426, 0);
const YEAR_9999: (u32, u64) = (5_373_484, 0);

#[track_caller]
fn assert_names_the_int96_option(result: datafusion::common::Result<Outcome>) {
    let error = result.err().expect("the timestamp has wrapped round").to_string();
    assert!(error.contains("coerce_int96 = 'us'"), "{error}");
}

/// A null, and then these times as Julian days and nanoseconds, in a flat column `time` or in a struct of that name.
fn write_int96(path: &Path, times: &[(u32, u64)], is_nested: bool, properties: WriterProperties) {
    let column = if is_nested { "required group time { optional int96 at; }" } else { "optional int96 time;" };
    let schema = parse_message_type(&format!("message spark {{ {column} }}")).unwrap();
    let mut file = SerializedFileWriter::new(File::create(path).unwrap(), schema.into(), properties.into()).unwrap();
    let values = times.iter().map(|&(day, nanos)| Int96::from(vec![nanos as u32, (nanos >> 32) as u32, day]));
    let levels: Vec<_> = std::iter::once(0).chain(times.iter().map(|_| 1)).collect();

    let mut group = file.next_row_group().unwrap();
    let mut chunk = group.next_column().unwrap().unwrap();
    chunk.typed::<Int96Type>().write_batch(&values.collect::<Vec<_>>(), Some(&levels), None).unwrap();
    chunk.close().unwrap();
    group.close().unwrap();
    file.close().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_int96_that_nanoseconds_cannot_hold_is_an_error_whose_advice_works() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let last_nanosecond = (2_547_339, 85_636_854_775_807);
    for (version, has_dictionary, is_nested) in [
        (WriterVersion::PARQUET_1_0, true, false),
        (WriterVersion::PARQUET_1_0, false, false),
        (WriterVersion::PARQUET_2_0, false, false),
        (WriterVersion::PARQUET_1_0, false, true),
    ] {
        let properties = WriterProperties::builder().set_writer_version(version).set_dictionary_enabled(has_dictionary);
        let properties = properties.set_compression(parquet::basic::Compression::SNAPPY).build();
        let sql = "SELECT time FROM t ORDER BY time NULLS FIRST";
        let latest = async |session| last_column(session, &path, sql).await;

        for config in [forced_config(), cpu_config()] {
            write_int96(&path, &[EPOCH, last_nanosecond], is_nested, properties.clone());
            assert!(latest(session(config.clone())).await.contains("2262-04-11T23:47:16.854775807"));

            for beyond in [(last_nanosecond.0, last_nanosecond.1 + 1), YEAR_1, YEAR_9999] {
                write_int96(&path, &[EPOCH, beyond], is_nested, properties.clone());
                assert_names_the_int96_option(try_run(&with_table(session(config.clone()), &path).await, sql).await);
            }
            let in_micros = config.set_str("datafusion.execution.parquet.coerce_int96", "us");
            assert!(latest(session(in_micros)).await.contains("9999-12-31"));
        }
        assert!(latest(stock_session()).await.contains("1816-03-29"), "stock no longer needs the correction");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_encrypted_int96_is_checked_too() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let keys = FileEncryptionProperties::builder(b"0123456789012345".to_vec()).build().unwrap();
    let properties = WriterProperties::builder().with_file_encryption_properties(keys).build();
    let create = format!(
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}' \
         OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' '30313233343536373839303132333435')",
        path.display()
    );
    let read = async |session: SessionContext| {
        run(&session, &create).await;
        try_run(&session, "SELECT time FROM t WHERE time IS NOT NULL ORDER BY time").await
    };
    let text = async |session| read(session).await.unwrap().last_column().join(" ");

    for (config, is_nested) in [(forced_config(), false), (cpu_config(), false), (cpu_config(), true)] {
        write_int96(&path, &[EPOCH, (2_547_339, 1)], is_nested, properties.clone());
        assert!(text(session(config.clone())).await.contains("2262-04-11T00:00:00.000000001"));
        for beyond in [(2_547_339, 85_636_854_775_808), YEAR_1, YEAR_9999] {
            write_int96(&path, &[EPOCH, beyond], is_nested, properties.clone());
            assert_names_the_int96_option(read(session(config.clone())).await);
        }
        let in_micros = config.set_str("datafusion.execution.parquet.coerce_int96", "us");
        assert!(text(session(in_micros)).await.contains("9999-12-31"));
    }
    assert!(text(stock_session()).await.contains("1816-03-29"), "stock no longer needs the correction");
}
