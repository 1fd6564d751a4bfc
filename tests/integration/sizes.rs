//! Input that is larger than the device's budget.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::{Field, Float64Type, Int64Type};
use datafusion::prelude::SessionConfig;
use rand::prelude::*;

use crate::harness::*;
use crate::reference::{DESC, Sort};

const SQL: &str = "SELECT * FROM t ORDER BY k DESC, s, id";
const ROWS: usize = 20_000;
const FILLER_FIELD_BYTES: usize = 500;

fn under(limit: &str) -> SessionConfig {
    forced_config().set_str("gpu_sort.device_memory_limit", limit)
}

/// Longer values would stay on the host, so a wide filler is a struct of many.
fn filler(rows: usize, bytes: usize) -> ArrayRef {
    let field = |index: usize| {
        let values = (0..rows as u32).map(|row| row.to_le_bytes().repeat(bytes.min(FILLER_FIELD_BYTES) / 4));
        let values: ArrayRef = Arc::new(FixedSizeBinaryArray::try_from_iter(values).unwrap());
        (Arc::new(Field::new(format!("f{index}"), values.data_type().clone(), false)), values)
    };
    Arc::new(StructArray::from((0..bytes.div_ceil(FILLER_FIELD_BYTES)).map(field).collect::<Vec<_>>()))
}

/// One partition of one batch, under the smallest budget.
fn out_of_core(columns: Vec<ArrayRef>) -> Sort {
    let named = columns.into_iter().enumerate().map(|(index, column)| (format!("c{index}"), column));
    Sort { config: under("1M"), ..Sort::of_batches(vec![RecordBatch::try_from_iter(named).unwrap()]) }
}

fn keys(rows: usize, key: impl FnMut(usize) -> usize) -> ArrayRef {
    Arc::new(UInt32Array::from_iter_values((0..rows).map(key).map(|key| key as u32)))
}

/// The budgets run out during the upload, the assembly and the sort, and then suffice.
#[tokio::test(flavor = "multi_thread")]
async fn every_budget_sorts_on_the_device() {
    for (limit, in_parts) in [("1M", true), ("1200K", true), ("1500K", true), ("16M", false)] {
        let outcome = run_beside_stock(&session(under(limit)), ROWS, SQL).await;
        assert_eq!((outcome.placement(), outcome.metric("sorted_runs") > 0), ((ROWS, 0), in_parts), "{limit}");
        assert_eq!(outcome.metric("spill_count"), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_batch_larger_than_the_device_stays_stable_in_any_order() {
    const ROWS: usize = 6000;
    let orders: [fn(usize) -> usize; 5] = [|_| 7, |row| row, |row| ROWS - row, |row| row % 3, |row| row * 7919 % 1009];
    for key in orders {
        let outcome = out_of_core(vec![keys(ROWS, key), filler(ROWS, 200)]).check().await;
        assert!(outcome.metric("sorted_runs") > 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ties_keep_the_order_of_each_partition() {
    let session = session(under("1M"));
    register_sample(&session, ROWS);
    let outcome = run(&session, "SELECT k, id, s FROM t ORDER BY k").await;
    assert!(outcome.metric("sorted_runs") > 1);
    let mut last_ids = std::collections::HashMap::new();
    for batch in &outcome.batches {
        let column = |index| batch.column(index).as_primitive::<Int64Type>();
        for (key, &id) in column(0).iter().zip(column(1).values()) {
            assert!(last_ids.insert((key, id as usize / (ROWS / PARTITIONS)), id) < Some(id));
        }
    }
    assert_eq!(last_ids.len(), 101 * PARTITIONS);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_runs() {
    let rows = 5200;
    let outcome = out_of_core(vec![keys(rows, |row| row * 7919 % 1009), filler(rows, 20_000)]).check().await;
    assert!(outcome.metric("sorted_runs") >= 1000, "{}", outcome.metric("sorted_runs"));
}

#[tokio::test(flavor = "multi_thread")]
async fn wide_rows() {
    let columns = (0..300).map(|column| keys(1500, |row| (row + column) * 7919 % 251));
    assert!(out_of_core(columns.collect()).check().await.metric("sorted_runs") > 4);
}

/// Sampled views miss the long strings, so parts turn out larger than planned.
#[tokio::test(flavor = "multi_thread")]
async fn long_strings_among_short_ones() {
    let random = &mut StdRng::seed_from_u64(0);
    let string =
        |row: usize| "k".repeat(if row % 97 == 1 { 60_000 } else { 9 }) + &random.random_range(0..50).to_string();
    let mut sort =
        out_of_core(vec![Arc::new(StringViewArray::from_iter_values((0..3200).map(string))), filler(3200, 4)]);
    sort.keys = vec![(0, DESC)];
    assert!(sort.check().await.metric("sorted_runs") > 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_beyond_the_budget_means_the_cpu_with_every_row() {
    let string = |row: usize| format!("{:05}", row * 7919 % 3001).repeat(if row == 2500 { 100_000 } else { 50 });
    let mut sort = out_of_core(vec![Arc::new(StringArray::from_iter_values((0..3000).map(string)))]);
    sort.config = forced_config();
    let expected = sort.check().await;
    sort.config = under("1M").set_str("gpu_sort.fallback", "true");
    let outcome = sort.run().await;
    assert_eq!(outcome.placement(), (0, 3000));
    assert!(outcome.cpu_reason().contains("gpu_sort.device_memory_limit"));
    outcome.assert_same_rows(&expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn computed_keys_limits_windows_and_joins() {
    for sql in [
        "SELECT s || '!' FROM t ORDER BY id * 7919 % 20011",
        "SELECT * FROM t ORDER BY s DESC, -id LIMIT 15000 OFFSET 10",
        "SELECT * FROM t ORDER BY k IS NULL, s, id LIMIT 50",
        "SELECT id, row_number() OVER (PARTITION BY k % 2 ORDER BY s || s || s || s, id) FROM t ORDER BY id",
        "SELECT a.s, b.s FROM t a JOIN t b ON a.id = 19999 - b.id ORDER BY b.s, a.id",
    ] {
        let config = under("1M").set_bool("datafusion.optimizer.prefer_hash_join", false);
        let outcome = run_beside_stock(&session(config.set_bool("gpu_sort.windows", false)), ROWS, sql).await;
        assert!(outcome.metric("sorted_runs") > 0 && outcome.placement().0 >= ROWS, "{}", outcome.plan_text());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_carry_a_volatile_key() {
    let session = session(under("1M"));
    register_sample(&session, ROWS);
    let outcome = run(&session, "SELECT id * 1.0 AS number, s FROM t ORDER BY id + random() / 2").await;
    assert!(outcome.metric("sorted_runs") > 1);
    let ids = outcome.batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Float64Type>().values().to_vec());
    assert!(ids.eq((0..ROWS).map(|id| id as f64)));
}

#[tokio::test(flavor = "multi_thread")]
async fn parts_too_small_to_pay_go_to_the_cpu() {
    let outcome =
        run_beside_stock(&session(warm_config().set_str("gpu_sort.device_memory_limit", "1M")), 100_000, SQL).await;
    assert_eq!(outcome.placement(), (0, 100_000));
    assert!(outcome.cpu_reason().contains("at a time"), "{}", outcome.cpu_reason());
}
