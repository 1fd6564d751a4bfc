//! Data that is hard to upload, order or gather.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, Int8Type, Int32Type};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use rand::prelude::*;

use crate::harness::{batch, forced_config, register, run, scattered, session};
use crate::reference::{ASC, DESC, Sort};

#[tokio::test]
async fn empty_partitions_and_batches_give_no_rows() {
    let mut sort = Sort::of(Int32Array::from(Vec::<i32>::new()));
    sort.partitions.push(Vec::new());
    sort.check().await;
}

#[tokio::test]
async fn floats_keep_their_total_order_and_nan_payloads() {
    let magnitudes =
        [0, 1, 1.0f64.to_bits(), f64::INFINITY.to_bits(), 0x7ff0_0000_0000_0001, 0x7ff8_0000_0000_0000, u64::MAX >> 1];
    let floats = magnitudes.iter().cycle().take(70).flat_map(|&bits| [bits, bits | 1 << 63]).map(f64::from_bits);
    let mut sort = Sort::of(Float64Array::from_iter_values(floats));
    for options in [ASC, DESC] {
        sort.keys = vec![(0, options)];
        sort.check().await;
    }
}

/// Every page of a column may have a width of its own. The first value is the page's base.
#[tokio::test]
async fn numbers_at_the_edges_of_each_packed_width() {
    let distances =
        [7, 15, 31, 63].into_iter().flat_map(|bits| [(1i128 << bits) - 1, 1 << bits, -1 << bits, (-1 << bits) - 1]);
    for (distance, base) in distances.zip([0, -1, i64::MAX.into(), i64::MIN.into(), 1000].into_iter().cycle()) {
        let values = [base, base + distance, base + 1];
        let columns: Vec<ArrayRef> = vec![
            scattered(3),
            Arc::new(Decimal128Array::from_iter_values(values)),
            Arc::new(Int64Array::from_iter_values(values.map(|value| value as i64))),
            Arc::new(UInt32Array::from_iter_values(values.map(|value| value as u32))),
            Arc::new(Int16Array::from_iter_values(values.map(|value| value as i16))),
        ];
        Sort::of_batches(vec![batch(columns)]).check().await;
    }
}

#[tokio::test]
async fn pages_span_batches_and_take_only_the_bytes_that_they_need() {
    let rows = 4 * 8192;
    let numbers = (0..rows as i64)
        .map(|row| (1 << 40) + row * 7919 % [100, 20_000, 100, 1 << 30][row as usize / 8192] * (1 + row / 30_000));
    let text = (0..rows).map(|row| "s".repeat(if row == rows - 1 { 256 } else { row % 14 }));
    let whole =
        batch(vec![Arc::new(Int64Array::from_iter_values(numbers)), Arc::new(StringViewArray::from_iter_values(text))]);
    let sort = Sort::of_batches((0..rows).step_by(3000).map(|row| whole.slice(row, 3000.min(rows - row))).collect());
    // Numbers of 1, 2, 2 and 4 bytes, three pages of packed strings and one of views, and the strings' bytes.
    assert!(sort.check().await.metric("uploaded_bytes") < 8192 * (9 + 3 * 4 + 16 + 4 * 7));
}

#[tokio::test]
async fn strings_with_long_common_prefixes() {
    let random = &mut StdRng::seed_from_u64(0);
    let string = |_| format!("{}{}", "k".repeat(1024 * random.random_range(1..4)), random.random_range(0..500));
    Sort::of(StringArray::from_iter_values((0..2000).map(string))).check().await;
}

/// Half of the runs end in each round, so the rounds do not look for prefixes, until only long ones are left.
#[tokio::test]
async fn short_runs_of_strings_that_part_at_every_depth() {
    let random = &mut StdRng::seed_from_u64(0);
    let string = |row: usize| {
        let shared = if row % 500 < 2 { 100_000 } else { 4 * (row / 2).trailing_ones() as usize };
        format!("{:07}{}{}", row / 2 * 7919 % 2003, "k".repeat(shared), &"012"[..random.random_range(0..3)])
    };
    let mut sort = Sort::of(StringViewArray::from_iter_values((0..4000).map(string)));
    for options in [ASC, DESC] {
        sort.keys = vec![(0, options)];
        sort.check().await;
    }
}

/// The second key must still order the rows that tie in the first word.
#[tokio::test]
async fn a_large_input_that_is_in_order_of_its_first_key() {
    let rows = 1 << 22;
    let first = UInt64Array::from_iter_values((0..rows).map(|row| (row - row / 1000) * (u64::MAX >> 22)));
    let mut sort = Sort::of_batches(vec![batch(vec![Arc::new(first), scattered(rows as usize)])]);
    sort.keys.push((1, DESC));
    sort.check().await;
}

/// A sort that took a round for every few bytes of the longest string would not finish.
#[tokio::test]
async fn huge_strings_among_short_ones() {
    let huge = "x".repeat(100 << 20);
    let strings = ["y", &huge[..3 << 20], &huge, "", "xx", &huge[..3 << 20], "a"];
    Sort::of(StringViewArray::from_iter_values(strings)).check().await;
}

#[tokio::test]
async fn one_batch_larger_than_slabs_groups_and_chunks() {
    let rows = 100_000;
    let wide = FixedSizeBinaryArray::try_from_iter((0..rows as u32).map(|row| row.to_le_bytes().repeat(24))).unwrap();
    let text = StringViewArray::from_iter((0..rows).map(|row| (row % 5 > 0).then(|| format!("{row:0$}", row % 90))));
    let offsets = StringArray::from_iter(text.iter());
    let flags = BooleanArray::from_iter((0..rows).map(|row| (row % 7 > 0).then_some(row % 3 == 0)));
    let columns = vec![scattered(rows), Arc::new(wide), Arc::new(text), Arc::new(offsets), Arc::new(flags)];
    let mut sort = Sort::of_batches(vec![batch(columns)]);
    sort.config = sort.config.with_batch_size(1001);
    let outcome = sort.check().await;
    assert!(outcome.batches.iter().rev().skip(1).all(|batch| batch.num_rows() == 1001));
}

#[tokio::test]
async fn output_batches_hold_and_are_charged_only_their_own_bytes() {
    let rows = 5000;
    let strings: ArrayRef = Arc::new(StringViewArray::from_iter_values((0..rows).map(|row| format!("{row:020}"))));
    let item = Arc::new(datafusion::arrow::datatypes::Field::new_list_field(DataType::Utf8View, true));
    let lists = FixedSizeListArray::new(item, 1, Arc::clone(&strings), None);
    let mut sort = Sort::of_batches(vec![batch(vec![scattered(rows), strings, Arc::new(lists)])]);
    sort.config = sort.config.with_batch_size(100);
    for batch in sort.check().await.batches {
        let held = |strings: &ArrayRef| strings.as_string_view().data_buffers().iter().map(Buffer::len).sum::<usize>();
        assert_eq!(held(batch.column(1)), 100 * 20);
        assert_eq!(held(batch.column(2).as_fixed_size_list().values()), 100 * 20);
        assert_eq!(get_record_batch_memory_size(&batch.project(&[0, 1]).unwrap()), 100 * (4 + 16 + 20));
    }
}

#[tokio::test]
async fn a_slice_of_views_uploads_only_its_own_bytes() {
    let strings = StringViewArray::from_iter_values((0..10_000).rev().map(|row| format!("{row:0100}")));
    let outcome = Sort::of(strings.slice(5000, 10)).check().await;
    assert!(outcome.metric("uploaded_bytes") < 2000);
}

#[tokio::test]
async fn dictionaries_with_more_values_in_all_than_their_keys_can_number() {
    let part = |part: usize| {
        let values = StringArray::from_iter_values((0..100).map(|value| format!("value {value} of {part}")));
        let keys = Int8Array::from_iter_values((0..300).map(|row| (row % 100) as i8));
        batch(vec![scattered(300), Arc::new(DictionaryArray::<Int8Type>::new(keys, Arc::new(values)))])
    };
    let mut sort = Sort::of_batches((0..10).map(part).collect());
    for key in [0, 1] {
        sort.keys = vec![(key, DESC)];
        sort.check().await;
    }
}

#[tokio::test]
async fn a_dictionary_that_all_batches_share_is_uploaded_once_and_kept() {
    let values: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..1000).rev().map(|value| format!("{value:0100}"))));
    let whole = DictionaryArray::<Int32Type>::new(scattered(2000).as_primitive().clone(), Arc::clone(&values));
    let outcome = Sort::of_batches((0..20).map(|part| batch(vec![Arc::new(whole.slice(part * 100, 100))])).collect())
        .check()
        .await;
    assert!(outcome.metric("uploaded_bytes") < 150_000);
    assert!(
        outcome.batches.iter().all(|batch| batch
            .column(0)
            .as_any_dictionary()
            .values()
            .to_data()
            .ptr_eq(&values.to_data()))
    );
}

#[tokio::test]
async fn values_of_no_bytes_tie_but_keep_their_nulls() {
    let nulls = [true, false, true, false].into_iter().collect();
    let key = FixedSizeBinaryArray::try_new_with_len(0, Buffer::default(), Some(nulls), 4).unwrap();
    assert_eq!(Sort { limit: Some(2), ..Sort::of(key.clone()) }.run().await.batches[0].num_rows(), 2);
    let outcome = Sort::of(key).run().await;
    assert_eq!(outcome.placement(), (4, 0));
    assert_eq!(outcome.batches[0].column(0).nulls(), Some(&[true, true, false, false].into_iter().collect()));
    assert_eq!(outcome.batches[0].column(1).as_ref(), &UInt32Array::from(vec![0, 2, 1, 3]));
}

#[tokio::test]
async fn batches_without_columns_keep_their_row_count() {
    let session = session(forced_config());
    let options = RecordBatchOptions::new().with_row_count(Some(1234));
    let rows =
        RecordBatch::try_new_with_options(datafusion::arrow::datatypes::Schema::empty().into(), vec![], &options);
    register(&session, "t", vec![vec![rows.unwrap()]; 2]);
    let outcome = run(&session, "SELECT 1 FROM t ORDER BY random()").await;
    assert_eq!(outcome.batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 2468);
    assert_eq!(outcome.placement(), (2468, 0));
}

/// The strings of one column are more than 32-bit offsets can reach, and so are those of `batch_size` rows.
#[tokio::test(flavor = "multi_thread")]
async fn more_than_two_gib_of_utf8_in_a_column() {
    const STRING_BYTES: usize = 1 << 20;
    let letter = |row: usize| char::from(b'a' + (row % 26) as u8);
    let strings: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..26).map(|row| letter(row).to_string().repeat(STRING_BYTES))));
    let part = batch(vec![Arc::new(Int32Array::from_iter_values((0..26).rev())), strings]);
    // Alone, such strings are gathered on the host. Among enough empty ones, they are short on average.
    let empty = StringArray::from_iter_values(std::iter::repeat_n("", 60_000));
    let padding = batch(vec![Arc::new(Int32Array::from(vec![26; 60_000])), Arc::new(empty)]);
    for paddings in [0, 80] {
        let parts = [vec![padding.clone(); paddings], vec![part.clone(); 80]].concat();
        let mut sort = Sort::of_batches(parts);
        sort.config = sort.config.with_batch_size(60_000);
        let outcome = sort.run().await;

        assert_eq!(outcome.placement(), (26 * 80 + 60_000 * paddings, 0));
        assert_eq!(outcome.metric("downloaded_bytes") > 2 << 30, paddings > 0);
        let mut strings = outcome.batches.iter().flat_map(|batch| batch.column(1).as_string::<i32>());
        for row in (0..26).rev() {
            let expected = letter(row).to_string().repeat(STRING_BYTES);
            assert_eq!(strings.by_ref().take(80).filter(|&string| string == Some(&expected)).count(), 80);
        }
        assert_eq!(strings.count(), 60_000 * paddings);
    }
}
