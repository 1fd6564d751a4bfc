//! `SET` and `SHOW`.

use datafusion::common::config::ExtensionOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion_gpu_sort::{GpuSortOptions, GpuSortSessionExt};

use crate::harness::{forced_config, run, run_beside_stock, session, stock_config, try_run};

#[tokio::test]
async fn show_lists_what_set_changed() {
    let session = session(stock_config());
    for (option, value, shown) in [
        ("enabled", "false", "false"),
        ("device", "1", "1"),
        ("device", "'AUTO'", "auto"),
        ("min_rows", "1000", "1000"),
        ("min_rows", "'auto'", ""),
        ("fallback", "FALSE", "false"),
        ("device_memory_limit", "'8G'", "8G"),
        ("device_memory_limit", "'1.5 GiB'", "1536M"),
        ("pinned_memory_limit", "1000", "1000"),
    ] {
        run(&session, &format!("SET gpu_sort.{option} = {value}")).await;
        let table = run(&session, &format!("SHOW gpu_sort.{option}")).await.text();
        let row: Vec<_> = table.lines().nth(3).unwrap().split('|').map(str::trim).collect();
        assert_eq!(row[1..3], [&format!("gpu_sort.{option}"), shown]);
    }
}

#[tokio::test]
async fn an_invalid_value_names_the_option_and_what_it_accepts() {
    let session = session(stock_config());
    for (option, value, accepts) in [
        ("enabled", "'perhaps'", "true or false"),
        ("fallback", "2", "true or false"),
        ("device", "'cuda'", "a device ordinal"),
        ("device", "-1", "a device ordinal"),
        ("min_rows", "-5", "a number of rows"),
        ("min_rows", "1.5", "a number of rows"),
        ("device_memory_limit", "'8X'", "a size such as"),
        ("device_memory_limit", "'-1G'", "a size such as"),
        ("pinned_memory_limit", "'nanG'", "a size such as"),
        ("pinned_memory_limit", "''", "a size such as"),
        ("colour", "1", "the options are enabled, device"),
    ] {
        let error = try_run(&session, &format!("SET gpu_sort.{option} = {value}")).await.err().unwrap().to_string();
        assert!(error.contains(&format!("gpu_sort.{option}")) && error.contains(accepts), "{error}");
    }
}

#[test]
fn listed_entries_can_be_set_again() {
    let config = forced_config().set_str("gpu_sort.device_memory_limit", "3M");
    let options = config.options().extensions.get::<GpuSortOptions>().unwrap();
    let mut copy = GpuSortOptions::default();
    for entry in options.entries() {
        entry.value.iter().for_each(|value| copy.set(&entry.key, value).unwrap());
    }
    assert_eq!(&copy, options);
}

#[test]
fn switching_it_on_twice_registers_one_rule() {
    let once = SessionStateBuilder::new().with_gpu_sort().with_gpu_sort().build();
    let again = SessionStateBuilder::new_from_existing(once).with_gpu_sort().build();
    assert_eq!(again.physical_optimizers().iter().filter(|rule| rule.name() == "GpuSortRule").count(), 1);
}

#[tokio::test]
async fn disabled_leaves_the_plan_alone() {
    let session = session(forced_config());
    run(&session, "SET gpu_sort.enabled = false").await;
    assert!(run_beside_stock(&session, 100, "SELECT * FROM t ORDER BY k, id").await.sorts().is_empty());
}
