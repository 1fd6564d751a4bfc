//! A window and then a sort or a write, over seeded random tables, against Arrow's `take` over the input.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_gpu_sort::GpuTable;
use rand::prelude::*;

use crate::generate::{Generator, decode, flat_types, nested_types};
use crate::harness::*;
use crate::parquet::inspect::inspect;
use crate::parquet::{copy, writer_metric};

/// Each window partition has the ids of one remainder by this.
const GROUPS: usize = 3;

/// A query with the columns `c0` (the id), `c1`, `c2` and `c3`, and its rows in the order of their ids.
struct Case {
    session: SessionContext,
    sql: String,
    expected: Vec<ArrayRef>,
}

fn flat_type(random: &mut StdRng) -> DataType {
    // Parquet has no such interval, and `lag` no use for the type Null.
    let types = flat_types().into_iter().skip(1).filter(|it| *it != DataType::Interval(IntervalUnit::MonthDayNano));
    types.choose(random).unwrap()
}

/// `c3` is `c1` of the row before in the same group. Rows are dropped by their rank, by a condition, or by both.
fn draw_case(random: &mut StdRng, config: SessionConfig, types: [DataType; 2], most_rows: usize) -> Case {
    let mut generators = [Generator::new(random), Generator::new(random)];
    let mut rows = 0;
    let mut batches = Vec::new();
    for _ in 0..random.random_range(1..5) {
        let count = random.random_range(1..=most_rows / 4);
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values((rows..rows + count).map(|id| id as i64)));
        let drawn = generators.iter_mut().zip(&types).map(|(generator, data_type)| generator.array(data_type, count));
        batches.push(batch([ids].into_iter().chain(drawn).collect()));
        rows += count;
    }
    let session = session(config.with_target_partitions(*[1, 3].choose(random).unwrap()));
    let partitions: Vec<_> = batches.chunks(2).map(<[RecordBatch]>::to_vec).collect();
    match random.random_bool(0.25) {
        true => {
            drop(session.register_table("t", Arc::new(GpuTable::try_new(batches[0].schema(), partitions).unwrap())))
        }
        false => register(&session, "t", partitions),
    }

    let top = if random.random() { random.random_range(1..=rows) } else { usize::MAX };
    let has_condition = random.random_bool(0.4);
    let window = format!("(PARTITION BY c0 % {GROUPS} ORDER BY c0)");
    let mut sql = format!("SELECT *, lag(c1) OVER {window} AS c3, row_number() OVER {window} AS n FROM t");
    sql = format!("SELECT c0, c1, c2, c3 FROM ({sql}) WHERE true");
    if top < usize::MAX {
        sql += &format!(" AND n <= {top}");
    }
    if has_condition {
        sql += " AND n % 4 <> 2";
    }

    let rank = |id: usize| id / GROUPS + 1;
    let kept = (0..rows).filter(|&id| rank(id) <= top && !(has_condition && rank(id) % 4 == 2));
    let before: UInt32Array = kept.clone().map(|id| id.checked_sub(GROUPS).map(|id| id as u32)).collect();
    let input: Vec<_> = (0..3).map(|column| whole_column(&batches, column)).collect();
    let mut expected = take_arrays(&input, &UInt32Array::from_iter_values(kept.map(|id| id as u32)), None).unwrap();
    expected.push(take(&input[1], &before, None).unwrap());
    Case { session, sql, expected }
}

/// Returns whether the sort has taken the window's result on the device.
async fn check_sorted(random: &mut StdRng, Case { session, sql, expected }: Case) -> bool {
    let key = random.random_range(1..4);
    let options = SortOptions::new(random.random(), random.random());
    let limit = random.random_bool(0.3).then(|| random.random_range(1..=expected[0].len()));
    let sql =
        format!("{sql} ORDER BY c{key} {options}, c0 {}", limit.map_or(String::new(), |it| format!("LIMIT {it}")));
    println!("{sql}");
    let outcome = run(&session, &sql).await;

    let keys = [(key, Some(options)), (0, None)];
    let keys = keys.map(|(column, options)| SortColumn { values: Arc::clone(&expected[column]), options });
    let expected = take_arrays(&expected, &lexsort_to_indices(&keys, limit).unwrap(), None).unwrap();
    assert_same_columns(&outcome.columns(), &expected, &outcome.plan_text());
    let window = outcome.windows()[0];
    metric_of(window, "gpu_rows") > 0 && metric_of(window, "downloaded_bytes") == 0
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_over_a_window_has_the_rows_of_both() {
    for seed in seeds(120) {
        let random = &mut StdRng::seed_from_u64(seed);
        let types = [(); 2].map(|()| match random.random() {
            true => flat_type(random),
            // A struct, dictionaries and a list.
            false => nested_types(|| flat_type(random))[*[0, 2, 3, 6].choose(random).unwrap()].clone(),
        });
        println!("seed {seed}: {types:?}");
        let case = draw_case(random, forced_config(), types, 200);
        assert!(check_sorted(random, case).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_default_options_give_the_same_rows_wherever_they_put_them() {
    let seeds = seeds(12);
    let mut on_device = 0;
    for seed in seeds.clone() {
        let random = &mut StdRng::seed_from_u64(seed);
        let types = [flat_type(random), flat_type(random)];
        println!("seed {seed}: {types:?}");
        let case = draw_case(random, default_config(), types, [2000, 50_000][seed as usize % 2]);
        on_device += u64::from(check_sorted(random, case).await);
    }
    assert!((1..seeds.count() as u64).contains(&on_device), "{on_device}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_of_a_window_has_its_rows() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("out.parquet");
    for seed in seeds(40) {
        let random = &mut StdRng::seed_from_u64(seed);
        let types = [(); 2].map(|()| {
            let plain = [DataType::Int32, DataType::Float64, DataType::Utf8].choose(random).unwrap().clone();
            if random.random() { flat_type(random) } else { DataType::Dictionary(DataType::Int32.into(), plain.into()) }
        });
        println!("seed {seed}: {types:?}");
        let is_forced = seed % 4 > 0;
        let config = if is_forced { forced_config() } else { default_config() };
        let Case { session, sql, expected } = draw_case(random, config, types, 200);
        let outcome = copy(&session, &sql, &file, "").await;
        assert_eq!(writer_metric(&outcome, "gpu_chunks"), if is_forced { 4 } else { 0 }, "{sql}");
        let written: Vec<_> = inspect(&file).rows.columns().iter().map(decode).collect();
        assert_same_columns(&in_order(&written), &expected, &sql);
    }
}
