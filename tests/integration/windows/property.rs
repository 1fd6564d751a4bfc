//! Seeded random windows over seeded random tables, against the [reference](super::reference).

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{SortOptions, cast, sort_to_indices, take};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::prelude::SessionConfig;
use rand::prelude::*;

use super::assert_placed_as;
use super::reference::{Frame, Function, Units, Window};
use crate::definitions::assert_agrees;
use crate::harness::*;
use crate::random_table::*;

fn draw_frame(random: &mut StdRng, units: Units) -> (Frame, String) {
    let mut offset = || {
        random
            .random_bool(0.75)
            .then(|| *[0, 0, 1, 2, 5, 17, 100, 300].choose(random).unwrap() * if random.random() { 1 } else { -1 })
    };
    let (start, end) = match (offset(), offset()) {
        (Some(start), Some(end)) if start > end => (Some(end), Some(start)),
        ends => ends,
    };
    let text = |offset: Option<i64>, side| match offset {
        None => format!("UNBOUNDED {side}"),
        Some(0) => "CURRENT ROW".into(),
        Some(offset) => format!("{} {}", offset.abs(), if offset < 0 { "PRECEDING" } else { "FOLLOWING" }),
    };
    (
        Frame { units, start, end },
        format!("{units:?} BETWEEN {} AND {}", text(start, "PRECEDING"), text(end, "FOLLOWING")),
    )
}

/// A window, and its SQL.
fn draw_window(random: &mut StdRng, table: &Table, function: Function) -> (Window, String) {
    use Function::*;
    let is_aggregate = matches!(function, Count | Sum | Avg | Min | Max | Median | Percentile(_));
    let units = *[Units::Rows, Units::Groups, Units::Range].choose(random).unwrap();
    let has_frame = is_aggregate || matches!(function, Nth(_));
    let (frame, frame_text) = draw_frame(random, if has_frame { units } else { Units::Rows });
    let is_range = has_frame && units == Units::Range;
    let needs_total_order =
        matches!(function, RowNumber | Ntile(_) | Lead(_) | Nth(_)) || (has_frame && units == Units::Rows);
    let mut keys = if is_range {
        vec![RANGE]
    } else {
        [&[ORDER][..], &[RANGE], &[FILTER, ORDER]].choose(random).unwrap().to_vec()
    };
    keys.extend((needs_total_order && !is_range).then_some(ID));
    let keys: Vec<_> = keys.into_iter().map(|key| (key, SortOptions::new(random.random(), random.random()))).collect();
    let partition_by = [&[][..], &[PARTITION], &[PARTITION], &[FILTER, PARTITION]].choose(random).unwrap().to_vec();

    let is_distinct = matches!(function, Count | Sum) && random.random_bool(0.25);
    let has_default = matches!(function, Lead(_)) && random.random_bool(0.4);
    let value = match function {
        // Peers may come in any order, so only their key is a value that they agree on.
        Nth(_) if is_range => RANGE,
        Lead(_) if has_default => *[TEXT, INTEGER].choose(random).unwrap(),
        Sum if is_distinct => INTEGER,
        Sum => SUMMED,
        Avg => AVERAGED,
        Min | Max => FLAT,
        Median | Percentile(_) => RANGE,
        _ if is_distinct => FLAT,
        _ => ANY,
    };
    let values = table.columns[value].clone();
    let default = cast(&Int64Array::from(vec![7]), values.data_type()).ok().filter(|_| has_default);
    let ignore_nulls = matches!(function, Lead(..=-1 | 1..) | Nth(_)) && random.random();
    let has_filter = is_aggregate && !table.batches[0].column(value).data_type().is_nested() && random.random_bool(0.3);

    let argument = format!("{}c{value}", if is_distinct { "DISTINCT " } else { "" });
    let default_text = if has_default { ", 7" } else { "" };
    let mut sql = match function {
        RowNumber => "row_number()".into(),
        Rank => "rank()".into(),
        DenseRank => "dense_rank()".into(),
        PercentRank => "percent_rank()".into(),
        CumeDist => "cume_dist()".into(),
        Ntile(buckets) => format!("ntile({buckets})"),
        Lead(steps) if random.random() => format!("lead({argument}, {steps}{default_text})"),
        Lead(steps) => format!("lag({argument}, {}{default_text})", -steps),
        Nth(1) => format!("first_value({argument})"),
        Nth(-1) => format!("last_value({argument})"),
        Nth(n) => format!("nth_value({argument}, {n})"),
        Percentile(fraction) => format!("percentile_cont({argument}, {fraction:?})"),
        Count | Sum | Avg | Min | Max | Median => format!("{function:?}({argument})"),
    };
    sql += if ignore_nulls { " IGNORE NULLS" } else { "" };
    sql += &if has_filter { format!(" FILTER (WHERE c{FILTER})") } else { String::new() };
    let list = |items: Vec<String>| items.join(", ");
    let partition_text = list(partition_by.iter().map(|key| format!("c{key}")).collect());
    sql += &format!(
        " OVER ({}{partition_text} ORDER BY {} {})",
        if partition_by.is_empty() { "" } else { "PARTITION BY " },
        list(keys.iter().map(|(key, options)| format!("c{key} {options}")).collect()),
        if has_frame { &frame_text } else { "ROWS UNBOUNDED PRECEDING" },
    );
    let window = Window {
        partition_by: partition_by.iter().map(|&key| table.columns[key].clone()).collect(),
        order_by: keys.iter().map(|&(key, options)| (table.columns[key].clone(), options)).collect(),
        frame,
        function,
        default: default.unwrap_or_else(|| new_null_array(values.data_type(), 1)),
        value: values,
        ignore_nulls,
        is_distinct,
        filter: has_filter.then(|| table.columns[FILTER].as_boolean().clone()),
    };
    (window, sql)
}

fn draw_function(random: &mut StdRng) -> Function {
    use Function::*;
    let (steps, n) = (*[0, 1, -1, 2, -3, 40].choose(random).unwrap(), *[1, -1, 2, -2, 9].choose(random).unwrap());
    let ranks = [RowNumber, Rank, DenseRank, PercentRank, CumeDist, Ntile(random.random_range(1..9))];
    let others = [Lead(steps), Lead(steps), Nth(n), Nth(n), Count, Sum, Sum, Avg, Min, Max];
    let quantiles = [Median, Median, Percentile(*[0.0, 0.1, 0.875, 1.0].choose(random).unwrap())];
    *[&ranks[..], &others, &quantiles].concat().choose(random).unwrap()
}

async fn check(seed: u64, config: SessionConfig) {
    let random = &mut StdRng::seed_from_u64(seed);
    let table = draw_table(random, is_forced(&config));
    let mut functions: Vec<_> = (0..random.random_range(1..4)).map(|_| draw_function(random)).collect();
    let top = random.random_bool(0.25).then(|| random.random_range(1..4));
    functions.extend(top.map(|_| *[Function::RowNumber, Function::Rank, Function::DenseRank].choose(random).unwrap()));
    let (windows, texts): (Vec<_>, Vec<_>) = functions.into_iter().map(|it| draw_window(random, &table, it)).unzip();
    let named: Vec<_> = texts.iter().enumerate().map(|(index, text)| format!("{text} AS w{index}")).collect();
    let qualify = top.map_or(String::new(), |top| format!("WHERE w{} <= {top}", windows.len() - 1));
    let sql = format!("SELECT * FROM (SELECT c{ID}, c{ANY}, {} FROM t) {qualify}", named.join(", "));

    // One partition is returned in the order of the last window, and several in that of the input.
    let (session, source) = table.session(random, &config);
    let sql = sql.replace("FROM t)", &format!("FROM {source})"));
    println!("seed {seed}: {sql}\n{}", table.batches[0].schema());
    let outcome = match (try_run(&session, &sql).await, windows.iter().any(Window::overflows)) {
        (Ok(outcome), false) => outcome,
        (Ok(_), true) => panic!("a sum has wrapped round"),
        (Err(error), overflows) => return assert!(overflows && error.to_string().contains("sum overflows"), "{error}"),
    };
    assert_placed_as(&outcome, &config);

    let by_id = sort_to_indices(&whole_column(&outcome.batches, 0), None, None).unwrap();
    let actual =
        (0..windows.len() + 2).map(|column| take(&whole_column(&outcome.batches, column), &by_id, None).unwrap());
    let actual: Vec<_> = actual.collect();
    let results = windows.iter().zip(&actual[2..]).map(|(window, actual)| window.evaluate(actual.data_type()));
    let expected: Vec<_> = [ID, ANY].into_iter().map(|column| table.columns[column].clone()).chain(results).collect();
    let is_kept = |&row: &u32| {
        top.is_none_or(|top| expected[expected.len() - 1].as_primitive::<UInt64Type>().value(row as usize) <= top)
    };
    let kept = UInt32Array::from_iter_values((0..table.columns[ID].len() as u32).filter(is_kept));
    for (column, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let expected = take(expected, &kept, None).unwrap();
        let function = column.checked_sub(2).map(|window| windows[window].function);
        assert_agrees(
            actual,
            &expected,
            matches!(function, Some(Function::Percentile(_))),
            &format!("column {column}"),
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_windows_equal_their_definition_on_the_device() {
    for seed in seeds(250) {
        check(seed, forced_config()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_windows_equal_their_definition_on_the_cpu() {
    for seed in seeds(400) {
        check(seed, cpu_config()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_windows_equal_their_definition_under_the_default_options() {
    for seed in seeds(60) {
        check(seed, default_config()).await;
    }
}
