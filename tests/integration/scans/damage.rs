//! Files that are corrupt or cut short give stock's own result or error.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, BinaryArray, Int32Array, StringArray};
use datafusion::common::runtime::SpawnedTask;
use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaDataReader;
use rand::prelude::*;

use super::draw::*;
use super::*;

/// `None` for an error, or a panic of the `parquet` crate.
async fn try_over(session: SessionContext, path: &Path) -> Option<Outcome> {
    let path = path.to_str().unwrap().to_owned();
    let query = async move {
        session.register_parquet("t", path, Default::default()).await?;
        try_run(&session, "SELECT * FROM t ORDER BY c0").await
    };
    let outcome = SpawnedTask::spawn(query).join().await.ok()?;
    outcome.inspect_err(|error| assert!(!error.to_string().contains("GpuSortExec"), "{error}")).ok()
}

/// Returns who has decoded the file, unless it is an error for both.
async fn compare_with_stock(path: &Path) -> Option<(bool, usize)> {
    let ours = try_over(session(forced_config().with_collect_statistics(false)), path).await;
    // With statistics, stock would not read a column that has one value.
    let stock = try_over(SessionContext::new_with_config(stock_config().with_collect_statistics(false)), path).await;
    assert_eq!(ours.is_some(), stock.is_some(), "whether there is a result");
    ours.zip(stock).map(|(ours, stock)| {
        ours.assert_same_rows(&stock);
        decoders(&ours)
    })
}

fn chunk_range(path: &Path, column: usize) -> Range<usize> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(&File::open(path).unwrap()).unwrap();
    let (start, length) = footer.row_group(0).column(column).byte_range();
    start as usize..(start + length) as usize
}

#[tokio::test(flavor = "multi_thread")]
async fn damaged_pages_give_what_stock_gives() {
    let folder = tempfile::tempdir().unwrap();
    let (mut by_device, mut errors) = (0, 0);
    for seed in seeds(60) {
        let random = &mut StdRng::seed_from_u64(seed);
        let types = [device_types().choose(random).unwrap().clone()];
        let rows = random.random_range(2..300);
        let batch = draw_batch(random, &types, rows);
        // Without a codec, the damage reaches the decoders.
        let codec = if random.random_bool(0.7) { Compression::UNCOMPRESSED } else { draw_codec(random) };
        let path = folder.path().join("t.parquet");
        write_batch(&path, &batch, draw_properties(random, &batch.schema(), codec));
        let (whole, chunk) = (fs::read(&path).unwrap(), chunk_range(&path, 1));

        for turn in 0..8 {
            let mut bytes = whole.clone();
            let at =
                chunk.start + (random.random::<f64>().powi(random.random_range(1..=2)) * chunk.len() as f64) as usize;
            let old = bytes[at];
            bytes[at] = *[old ^ 1 << random.random_range(0..8), old.wrapping_add(2), random.random(), 0, 255]
                .choose(random)
                .unwrap();
            println!(
                "seed {seed}, turn {turn}: {types:?}, {codec}, byte {} of the chunk from {old} to {}",
                at - chunk.start,
                bytes[at]
            );
            fs::write(&path, bytes).unwrap();
            let outcome = compare_with_stock(&path).await;
            by_device += usize::from(outcome == Some(BY_DEVICE));
            errors += usize::from(outcome.is_none());
        }
    }
    assert!(by_device > 0 && errors > 0, "{by_device} and {errors}");
}

fn write_plain(path: &Path, values: ArrayRef) {
    let ids = Arc::new(Int32Array::from_iter_values(0..values.len() as i32));
    let properties = WriterProperties::builder().set_dictionary_enabled(false);
    write_batch(
        path,
        &batch(vec![ids, values]),
        properties.set_statistics_enabled(parquet::file::properties::EnabledStatistics::None).build(),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn text_is_taken_only_if_it_is_utf8() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    write_plain(&path, Arc::new(StringArray::from(vec!["first", "the next four: ####", "last"])));
    let whole = fs::read(&path).unwrap();
    let at = whole.windows(4).position(|bytes| bytes == b"####").unwrap();
    let cases: [&[u8; 4]; 12] = [
        b"\xc2\x80\xdf\xbf",
        b"a\xe0\xa0\x80",
        b"a\xed\x9f\xbf",
        b"\xf0\x90\x80\x80",
        b"\xf4\x8f\xbf\xbf",
        b"aa\xc1\xbf",
        b"a\xe0\x9f\xbf",
        b"a\xed\xa0\x80",
        b"\xf0\x8f\xbf\xbf",
        b"\xf4\x90\x80\x80",
        b"aa\xe1\x80",
        b"a\x80aa",
    ];
    for case in cases {
        fs::write(&path, [&whole[..at], case, &whole[at + 4..]].concat()).unwrap();
        assert_eq!(compare_with_stock(&path).await, str::from_utf8(case).is_ok().then_some(BY_DEVICE), "{case:x?}");
    }
    write_plain(&path, Arc::new(BinaryArray::from_iter_values(cases)));
    assert_eq!(compare_with_stock(&path).await, Some(BY_DEVICE));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_lacks_some_bytes_is_stocks_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    write_plain(&path, scattered(5000));
    let (whole, chunk) = (fs::read(&path).unwrap(), chunk_range(&path, 1));
    for missing in [whole.len() - 9..whole.len(), chunk.start + 100..chunk.end, 4..5] {
        fs::write(&path, [&whole[..missing.start], &whole[missing.end..]].concat()).unwrap();
        assert_eq!(compare_with_stock(&path).await, None, "{missing:?}");
    }
}
