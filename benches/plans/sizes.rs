//! One query from tiny to large, with the GPU warm, cold and absent: is the plugin ever slower?
//!
//! A process is cold only once, so every sample comes from a child process.

use std::num::NonZero;
use std::process::Command;

use clap::ValueEnum;
use datafusion_gpu_sort::{DeviceChoice, warm_up};

use crate::Result;
use crate::support::table::Table;
use crate::support::{Batches, Pair, Sessions, median, run, run_in_turns};

const SQL: &str =
    "SELECT l_linenumber, l_suppkey, l_orderkey, l_partkey FROM lineitem ORDER BY l_linenumber, l_suppkey, l_orderkey";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum State {
    Warm,
    Cold,
    Absent,
}

/// Short runs are noisier, and need more samples.
fn samples_wanted(rows: usize) -> usize {
    match rows {
        ..100_000 => 101,
        100_000..1_000_000 => 11,
        1_000_000..20_000_000 => 3,
        _ => 1,
    }
}

pub fn compare(sizes: &[NonZero<usize>]) -> Result<()> {
    println!("     rows  state     stock ms  plugin ms  difference   gpu_rows");
    for rows in sizes.iter().map(|rows| rows.get()) {
        for state in State::value_variants() {
            let mut samples = Vec::new();
            while samples.len() < samples_wanted(rows) {
                samples.extend(sample_in_child(*state, rows)?);
            }
            let (stock, plugin) = (median(samples.iter().map(|it| it.0)), median(samples.iter().map(|it| it.1)));
            let (state, difference) = (format!("{state:?}"), 100.0 * (plugin / stock - 1.0));
            println!("{rows:9}  {state:7} {stock:10.2} {plugin:10.2} {difference:+10.1}% {:10}", samples[0].2);
        }
    }
    Ok(())
}

fn sample_in_child(state: State, rows: usize) -> Result<Vec<Pair>> {
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["--sample", &format!("{state:?}").to_lowercase(), "--rows", &rows.to_string()]);
    if state == State::Absent {
        child.env("CUDA_VISIBLE_DEVICES", "");
    }
    let output = child.output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub async fn sample(state: State, rows: usize) -> Result<()> {
    let Sessions { stock, gpu } = Sessions::new(&Table::lineitem_of_rows(rows))?;
    // Untimed, so that both sides find the allocator and the threads ready.
    run(&stock, SQL, Batches::Drop).await?;
    if state == State::Warm {
        warm_up(DeviceChoice::Auto)?;
        run(&gpu, SQL, Batches::Drop).await?;
    }

    // Sorts of a million rows in all would start a cold GPU in the background.
    let pairs = samples_wanted(rows).min(if state == State::Cold { (1_000_000 / rows).max(1) } else { usize::MAX });
    let samples = run_in_turns(&Sessions { stock, gpu }, SQL, pairs).await?;
    println!("{}", serde_json::to_string(&samples)?);
    Ok(())
}
