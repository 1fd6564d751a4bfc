//! Seeded random aggregates over seeded random tables, against the [reference](super::reference).

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::{SortOptions, cast, sort_to_indices, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::prelude::SessionConfig;
use rand::prelude::*;

use super::assert_placed_as;
use super::reference::{Aggregate, Function, groups, picks};
use crate::definitions::{assert_agrees, with_one_zero};
use crate::harness::*;
use crate::random_table::*;

fn draw_function(random: &mut StdRng, is_ordered: bool) -> Function {
    use Function::*;
    let (fraction, n) = (*[0.1, 0.25, 0.5, 0.99].choose(random).unwrap(), *[2, -2, 9].choose(random).unwrap());
    let (any_fraction, separator) =
        (*[0.0, fraction, 1.0].choose(random).unwrap(), *["", ", é"].choose(random).unwrap());
    let ordered =
        [Median, Continuous(fraction), Discrete(any_fraction), Mode, Nth(1), Nth(-1), Nth(n), List, Text(separator)];
    let plain =
        [Count, Count, Sum, Sum, Avg, Min, Max, Variance { is_sample: random.random(), takes_root: random.random() }];
    *if is_ordered || random.random() { &ordered[..] } else { &plain }.choose(random).unwrap()
}

/// An aggregate, and its SQL.
fn draw_aggregate(random: &mut StdRng, table: &Table, function: Function) -> (Aggregate, String) {
    use Function::*;
    let is_distinct = matches!(function, Count | Sum | Median | List | Text(_)) && random.random_bool(0.3);
    let value = match function {
        Text(_) => TEXT,
        Sum if is_distinct => INTEGER,
        Sum => SUMMED,
        Avg => AVERAGED,
        Variance { .. } => {
            *[AVERAGED, SUMMED].iter().find(|&&it| *table.columns[it].data_type() == DataType::Float64).unwrap_or(&ID)
        }
        Median if is_distinct => {
            *[RANGE].iter().find(|&&it| !table.columns[it].data_type().is_integer()).unwrap_or(&ID)
        }
        Median | Continuous(_) => RANGE,
        Min | Max | Discrete(_) | Mode => FLAT,
        _ if is_distinct => FLAT,
        // `whole_column` does not look for dictionaries within lists.
        List if table.batches[0].column(ANY).data_type() != table.columns[ANY].data_type() => FLAT,
        _ => ANY,
    };
    let keys = match function {
        Continuous(_) | Discrete(_) | Mode => vec![value],
        List | Text(_) if is_distinct => vec![value],
        Nth(_) | List | Text(_) => [&[ID][..], &[ORDER, ID], &[FILTER, RANGE, ID]].choose(random).unwrap().to_vec(),
        _ => Vec::new(),
    };
    let keys: Vec<_> = keys.into_iter().map(|key| (key, SortOptions::new(random.random(), random.random()))).collect();
    let ignore_nulls = matches!(function, Nth(1 | -1) | List) && random.random_bool(0.3);
    let has_filter = random.random_bool(0.25);

    let order: Vec<_> = keys.iter().map(|(key, options)| format!("c{key} {options}")).collect();
    let (order, argument) = (order.join(", "), format!("{}c{value}", if is_distinct { "DISTINCT " } else { "" }));
    let mut sql = match function {
        Count | Sum | Avg | Min | Max | Median => format!("{function:?}({argument})"),
        Variance { is_sample, takes_root } => {
            format!(
                "{}_{}({argument})",
                if takes_root { "stddev" } else { "var" },
                if is_sample { "samp" } else { "pop" }
            )
        }
        Continuous(fraction) => format!("percentile_cont({fraction:?}) WITHIN GROUP (ORDER BY {order})"),
        Discrete(fraction) => format!("percentile_disc({fraction:?}) WITHIN GROUP (ORDER BY {order})"),
        Mode => format!("mode() WITHIN GROUP (ORDER BY {order})"),
        Nth(1) => format!("first_value({argument} ORDER BY {order})"),
        Nth(-1) => format!("last_value({argument} ORDER BY {order})"),
        Nth(n) => format!("nth_value({argument}, {n} ORDER BY {order})"),
        List => format!("array_agg({argument} ORDER BY {order})"),
        Text(separator) => format!("string_agg({argument}, '{separator}' ORDER BY {order})"),
    };
    sql += &if has_filter { format!(" FILTER (WHERE c{FILTER})") } else { String::new() };
    sql += if ignore_nulls { " IGNORE NULLS" } else { "" };
    let aggregate = Aggregate {
        function,
        value: table.columns[value].clone(),
        order_by: keys.iter().map(|&(key, options)| (table.columns[key].clone(), options)).collect(),
        skips_nulls: ignore_nulls || !matches!(function, Nth(_) | List),
        is_distinct,
        filter: has_filter.then(|| table.columns[FILTER].as_boolean().clone()),
    };
    (aggregate, sql)
}

async fn check(seed: u64, config: SessionConfig) {
    let random = &mut StdRng::seed_from_u64(seed);
    let table = draw_table(random, is_forced(&config));
    let functions: Vec<_> = (0..random.random_range(1..5)).map(|index| draw_function(random, index == 0)).collect();
    let (calls, texts): (Vec<_>, Vec<_>) = functions.into_iter().map(|it| draw_aggregate(random, &table, it)).unzip();
    let mut keys = [&[][..], &[PARTITION], &[PARTITION], &[FILTER, PARTITION]].choose(random).unwrap().to_vec();
    // Floats within other types stay with DataFusion's grouping.
    let has_inner_floats = |data_type: &DataType| !data_type.is_floating() && data_type.to_string().contains("Float");
    // That cannot return a dictionary of every type.
    let fails_on_stock = |key: usize| cast(&table.columns[key], table.batches[0].column(key).data_type()).is_err();
    keys.retain(|&key| !has_inner_floats(table.batches[0].column(key).data_type()));
    keys.retain(|&key| is_forced(&config) || !fails_on_stock(key));

    let (session, source) = table.session(random, &config);
    let key_names: Vec<_> = keys.iter().map(|key| format!("c{key}")).collect();
    let named = texts.iter().enumerate().map(|(index, text)| format!("{text} AS a{index}"));
    let outputs: Vec<_> = key_names.iter().cloned().chain(named).collect();
    let group_by = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", key_names.join(", ")) };
    let sql = format!("SELECT min(c{ID}), {} FROM {source} {group_by}", outputs.join(", "));
    println!("seed {seed}: {sql}\n{}", table.batches[0].schema());

    let keys: Vec<_> = keys.into_iter().map(|key| table.columns[key].clone()).collect();
    let groups = groups(table.columns[ID].len(), &keys);
    let outcome = match (try_run(&session, &sql).await, calls.iter().any(|call| call.overflows(&groups))) {
        (Ok(outcome), false) => outcome,
        (Ok(_), true) => panic!("a sum has wrapped round"),
        (Err(error), overflows) => return assert!(overflows && error.to_string().contains("sum overflows"), "{error}"),
    };
    assert_placed_as(&outcome, &config);

    let columns = outcome.columns();
    let by_first_row = sort_to_indices(&columns[0], None, None).unwrap();
    let mut actual = columns.iter().map(|column| take(column, &by_first_row, None).unwrap());
    let first_of_each = |column: &ArrayRef| picks(&with_one_zero(column), groups.iter().map(|rows| Some(rows[0])));
    for key in [&table.columns[ID]].into_iter().chain(&keys) {
        assert_agrees(&with_one_zero(&actual.next().unwrap()), &first_of_each(key), false, "a key");
    }
    for ((actual, call), text) in actual.zip(&calls).zip(&texts) {
        assert_agrees(&actual, &call.evaluate(&groups, actual.data_type()), call.is_rounded(), text);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_aggregates_equal_their_definition_on_the_device() {
    for seed in seeds(250) {
        check(seed, forced_config()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_aggregates_equal_their_definition_on_the_cpu() {
    for seed in seeds(400) {
        check(seed, cpu_config()).await;
    }
}
