//! Seeded random tables and writer options, beside the stock sink.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use rand::prelude::*;

use super::inspect::inspect;
use super::{copy, writer_metric};
use crate::generate::{Generator, flat_types, nested_types};
use crate::harness::*;

fn draw_type(random: &mut StdRng) -> DataType {
    use DataType::*;
    let mut types = flat_types();
    // Parquet has no such interval.
    types.retain(|data_type| *data_type != Interval(IntervalUnit::MonthDayNano));
    types.extend([
        Decimal64(7, 1),
        Decimal128(9, 0),
        Decimal128(15, 2),
        Decimal128(24, 4),
        Decimal256(12, 3),
        Decimal256(50, 0),
    ]);
    let plain = [Int32, UInt64, Float64, Utf8, Binary];
    let nested = nested_types(|| plain.choose(random).unwrap().clone());
    // A struct, dictionaries and a list.
    if random.random_bool(0.2) {
        nested[*[0, 2, 3, 4, 6].choose(random).unwrap()].clone()
    } else {
        types.choose(random).unwrap().clone()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_files_hold_their_rows_and_true_metadata() {
    let (folder, mut device_chunks) = (tempfile::tempdir().unwrap(), 0);
    let files = ["ours", "stock"].map(|name| folder.path().join(name).with_extension("parquet"));
    for seed in seeds(120) {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut columns: Vec<_> = (0..3).map(|_| (draw_type(random), Generator::new(random))).collect();
        let (batch_rows, mut first) = (*[1, 9, 100, 400].choose(random).unwrap(), 0);
        let batches = (0..random.random_range(1..4)).map(|_| {
            let rows = random.random_range(1..=batch_rows);
            let ids = Int64Array::from_iter_values((first..first + rows as i64).map(|id| id * 7919 % 10_007));
            first += rows as i64;
            let drawn = columns.iter_mut().map(|(data_type, generator)| generator.array(data_type, rows));
            batch([Arc::new(ids) as ArrayRef].into_iter().chain(drawn).collect())
        });
        let batches: Vec<_> = batches.collect();
        // A sorted column has runs.
        let query = format!(
            "SELECT * FROM t ORDER BY {}c0",
            if columns[0].0.is_nested() || random.random() { "" } else { "c1 DESC, " }
        );
        let mut pick = |values: &[usize]| *values.choose(random).unwrap();
        let (page_rows, page_bytes) = (pick(&[7, 64, 300, 20_000]), pick(&[50, 1000, 1 << 20]));
        let options = format!(
            "OPTIONS ('format.max_row_group_size' {}, 'format.data_page_row_count_limit' {page_rows}, \
             'format.data_pagesize_limit' {page_bytes}, 'format.dictionary_page_size_limit' {}, \
             'format.statistics_truncate_length' {length}, 'format.column_index_truncate_length' {}, 'format.compression' '{}')",
            pick(&[97, 512, 1 << 20]),
            pick(&[1, 40, 600, 1 << 20]),
            pick(&[8, 64]),
            ["uncompressed", "snappy", "zstd(1)"][pick(&[0, 1, 2])],
            length = pick(&[1, 5, 64]),
        );
        println!("seed {seed}: {query} {options}\n{}", batches[0].schema());

        let sessions = [session(forced_config()), stock_session()];
        sessions.iter().for_each(|session| register(session, "t", vec![batches.clone()]));
        let outcome = copy(&sessions[0], &query, &files[0], &options).await;
        copy(&sessions[1], &query, &files[1], &options).await;
        let ours = inspect(&files[0]);
        ours.assert_holds_what(&files[1]);

        let is_flat = |data_type: &DataType| !(data_type.is_nested() || data_type.is_null());
        let flat_columns = 1 + columns.iter().filter(|(data_type, _)| is_flat(data_type)).count();
        assert_eq!(writer_metric(&outcome, "gpu_chunks"), flat_columns * ours.metadata.num_row_groups());
        device_chunks += writer_metric(&outcome, "gpu_chunks");
        for &(rows, bytes) in ours.pages.iter().flat_map(|leaves| &leaves[0]) {
            assert!(rows <= page_rows && bytes <= page_bytes + 16 + rows / 4, "{rows} rows in {bytes} bytes");
        }
    }
    assert!(device_chunks > 0);
}
