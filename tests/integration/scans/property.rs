//! Seeded random files, beside the `parquet` crate's reading of them.

use datafusion::arrow::datatypes::DataType;
use rand::prelude::*;

use super::draw::*;
use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn random_files_have_the_rows_that_the_parquet_crate_reads() {
    let folder = tempfile::tempdir().unwrap();
    let (seeds, mut wholly_on_device) = (seeds(200), 0);
    for seed in seeds.clone() {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut types: Vec<_> = (0..4).map(|_| device_types().choose(random).unwrap().clone()).collect();
        let has_host_type = random.random_bool(0.15);
        types.extend(host_types().choose(random).cloned().filter(|_| has_host_type));
        let most_rows = *[3, 300, 1500, 4000].choose(random).unwrap();
        let rows = random.random_range(1..=most_rows);
        let batch = draw_batch(random, &types, rows);
        let codec = draw_codec(random);
        let path = folder.path().join(format!("{seed}.parquet"));
        write_batch(&path, &batch, draw_properties(random, &batch.schema(), codec));
        println!("seed {seed}: {rows} rows of {types:?}, {codec}");

        let config = forced_config().set_bool("datafusion.execution.parquet.schema_force_view_types", random.random());
        let outcome = run(&with_table(session(config), &path).await, "SELECT * FROM t ORDER BY c0").await;
        let columns = outcome.columns();
        assert_same_columns(&columns, &read_by_crate(&path, &columns), &outcome.plan_text());

        // Long or shared strings are for the host.
        let is_string = |it: &DataType| {
            it.is_string() || matches!(it, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
        };
        let (has_pages, host_chunks) = decoders(&outcome);
        if rows > 1 && !types.iter().any(is_string) {
            assert_eq!((has_pages, host_chunks > 0), (true, has_host_type));
        }
        wholly_on_device += u64::from(has_pages && host_chunks == 0);
    }
    assert!(wholly_on_device > seeds.count() as u64 / 2, "{wholly_on_device}");
}

#[tokio::test(flavor = "multi_thread")]
async fn strings_of_every_encoding_are_decoded_by_the_device() {
    use parquet::basic::Encoding::*;
    let folder = tempfile::tempdir().unwrap();
    let text = "nullif(repeat('é', CAST(value / 700 AS INT)) || repeat('0123456789', CAST(value % 3 * value % 5 AS INT)), '0123456789')";
    let query = format!(
        "SELECT value * 7919 % 9000 AS id, CASE value WHEN 77 THEN repeat('x', 20000) ELSE {text} END AS s FROM range(9000)"
    );
    let rows = run(&stock_session(), &query).await.columns();
    for (index, encoding) in [PLAIN, PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY].into_iter().enumerate() {
        let properties = WriterProperties::builder().set_column_encoding("c1".into(), encoding);
        let path = folder.path().join(format!("{index}.parquet"));
        write_batch(&path, &batch(rows.clone()), properties.set_dictionary_enabled(index == 0).build());
        assert_eq!(decoders(&run_over(forced_config(), &path, "SELECT * FROM t ORDER BY c1, c0").await), BY_DEVICE);
    }
}
