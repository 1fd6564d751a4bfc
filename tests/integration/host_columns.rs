//! What crosses the link, and what does not: long and shared values, and columns that are not selected.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};

use crate::harness::*;
use crate::reference::Sort;

/// The bytes of all buffers that the batches keep alive.
fn memory_of(batches: &[RecordBatch]) -> usize {
    fn visit(data: &ArrayData, seen: &mut HashMap<usize, usize>) {
        seen.extend(data.buffers().iter().map(|buffer| (buffer.data_ptr().addr().get(), buffer.capacity())));
        data.child_data().iter().for_each(|child| visit(child, seen));
    }
    let mut seen = HashMap::new();
    batches.iter().flat_map(RecordBatch::columns).for_each(|column| visit(&column.to_data(), &mut seen));
    seen.values().sum()
}

/// `rows` views of `distinct` values, with some nulls.
fn shared_views(rows: usize, distinct: usize, bytes: usize) -> ArrayRef {
    let values =
        StringViewArray::from_iter((0..distinct).map(|value| (value != 3).then(|| format!("{value:0bytes$}"))));
    take(&values, &UInt32Array::from_iter_values((0..rows).map(|row| (row % distinct) as u32)), None).unwrap()
}

fn in_batches(columns: Vec<ArrayRef>, batch_rows: usize) -> Sort {
    let whole = batch(columns);
    Sort::of_batches((0..whole.num_rows()).step_by(batch_rows).map(|row| whole.slice(row, batch_rows)).collect())
}

/// A copy for each row would be 100 GB.
#[tokio::test(flavor = "multi_thread")]
async fn documents_that_a_join_repeats_are_never_copied() {
    let session = session(forced_config());
    let documents =
        "SELECT value id, arrow_cast(lpad(CAST(value AS TEXT), 100000, 'x'), 'Utf8View') doc FROM range(100)";
    run(&session, &format!("CREATE TABLE d AS {documents}")).await;
    let sql =
        "SELECT f.value, doc FROM range(1000000) f JOIN d ON f.value % 100 = d.id ORDER BY f.value * 7919 % 1000003";
    let plan = plan(&session, sql).await;
    // The harness would check every byte of every row.
    let batches = datafusion::physical_plan::collect(Arc::clone(&plan), session.task_ctx()).await.unwrap();
    let outcome = Outcome { plan, batches };

    assert_eq!(outcome.placement(), (1_000_000, 0));
    assert!(memory_of(&outcome.batches) < 50 << 20 && outcome.metric("uploaded_bytes") < 16 << 20);
    let mut expected: Vec<i64> = (0..1_000_000).collect();
    expected.sort_by_key(|value| value * 7919 % 1_000_003);
    let rows = outcome
        .batches
        .iter()
        .flat_map(|it| it.column(0).as_primitive::<Int64Type>().iter().zip(it.column(1).as_string_view()));
    let rows =
        rows.map(|(value, doc)| (value.unwrap(), doc.unwrap()[99_998..].trim_start_matches('x').parse().unwrap()));
    assert!(rows.eq(expected.iter().map(|&value| (value, value % 100))));
}

#[tokio::test(flavor = "multi_thread")]
async fn shared_views_stay_shared_wherever_they_are() {
    const ROWS: usize = 4000;
    let views = shared_views(ROWS, 20, 400);
    let field = Arc::new(Field::new("item", DataType::Utf8View, true));
    let in_struct = StructArray::from(vec![(Arc::clone(&field), Arc::clone(&views))]);
    let in_list = ListArray::new(field, OffsetBuffer::from_lengths(vec![1; ROWS]), Arc::clone(&views), None);
    let binary = cast(&views, &DataType::BinaryView).unwrap();
    for column in [views, binary, Arc::new(in_struct), Arc::new(in_list)] {
        // As payload, as a key too, under a limit, and in parts.
        for (key, limit, budget) in [(0, None, "1G"), (1, None, "1G"), (0, Some(3000), "1G"), (0, None, "1M")] {
            let ballast = (0..40).map(|_| Arc::new(Decimal128Array::from(vec![0; ROWS])) as ArrayRef);
            let columns = [scattered(ROWS), Arc::clone(&column)].into_iter().chain(ballast.filter(|_| budget == "1M"));
            let mut sort = in_batches(columns.collect(), 500);
            (sort.keys[0].0, sort.limit) = (key, limit);
            sort.config = sort.config.set_str("gpu_sort.device_memory_limit", budget);
            let outcome = sort.check().await;
            assert_eq!(outcome.metric("sorted_runs") > 0, budget == "1M");
            let gathered: Vec<_> = outcome.batches.iter().map(|batch| batch.project(&[1]).unwrap()).collect();
            assert!(memory_of(&gathered) < ROWS * 100, "{} of {}", memory_of(&gathered), column.data_type());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_values_do_not_cross_the_link() {
    let views = shared_views(1000, 1000, 2000);
    for data_type in [DataType::Utf8View, DataType::Utf8, DataType::LargeBinary] {
        let column = cast(&cast(&views, &DataType::Utf8).unwrap(), &data_type).unwrap();
        let outcome = in_batches(vec![scattered(1000), column], 100).check().await;
        assert!(outcome.metric("uploaded_bytes") + outcome.metric("downloaded_bytes") < 20_000, "{data_type}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_moves_to_the_host_when_its_values_turn_long() {
    let text = |row: usize| "x".repeat(if row < 30_000 { 200 } else { 20_000 }) + &row.to_string();
    let column = Arc::new(StringArray::from_iter_values((0..33_000).map(text)));
    let outcome = in_batches(vec![scattered(33_000), column], 100).check().await;
    assert!(outcome.metric("downloaded_bytes") < 1 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_few_rows_of_a_limit_do_not_keep_the_input_alive() {
    let mut sort =
        in_batches(vec![Arc::new(BooleanArray::from(vec![true; 2000])), shared_views(2000, 2000, 2000)], 100);
    sort.limit = Some(10);
    assert!(memory_of(&sort.check().await.batches) < 30_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_are_not_selected_are_not_downloaded() {
    const ROWS: usize = 10_000;
    for config in [forced_config(), forced_config().with_target_partitions(1)] {
        for sql in [
            "SELECT id FROM t ORDER BY s, k, id",
            "SELECT id + 1 FROM t ORDER BY upper(s), k, id",
            "SELECT id FROM t ORDER BY s, k, id LIMIT 9000",
            "SELECT id FROM t ORDER BY s, k, id OFFSET 100",
            "SELECT n FROM (SELECT id * 2 AS n, s || k AS text FROM t ORDER BY text, n LIMIT 100000)",
        ] {
            let outcome = run_beside_stock(&session(config.clone()), ROWS, sql).await;
            assert_eq!(outcome.placement(), (ROWS, 0));
            assert!(outcome.metric("downloaded_bytes") < ROWS * 9, "{}", outcome.plan_text());
        }
    }
}

/// DataFusion's projection would never see the row either, since the consumer stops before its batch.
#[tokio::test(flavor = "multi_thread")]
async fn the_projection_on_top_runs_only_for_the_batches_that_are_taken() {
    use futures::TryStreamExt;

    let session = session(forced_config().with_batch_size(100));
    register_sample(&session, 1000);
    let sql = "SELECT 1000 / (id - 999) FROM (SELECT * FROM t ORDER BY id, s LIMIT 5000)";
    let mut batches = session.sql(sql).await.unwrap().execute_stream().await.unwrap();
    assert_eq!(batches.try_next().await.unwrap().unwrap().num_rows(), 100);
    assert!(batches.try_collect::<Vec<_>>().await.unwrap_err().to_string().contains("Divide by zero"));
}
