//! Peak resident memory above a warm, idle process. Allocators keep memory, so each case has a process.

use std::num::NonZero;

use datafusion_gpu_sort::{DeviceChoice, warm_up};
use serde_json::json;

use super::source::{Setup, Source};
use crate::peak_memory::Idle;
use crate::support::table::used_bytes;
use crate::support::workload::Workload;
use crate::support::{Batches, cores, in_parallel, median, run};
use crate::{Result, child, printed_by};

const PINNED_CAP: f64 = (1 << 30) as f64;

#[derive(Clone, Copy)]
enum Limit {
    None,
    TenthOnDevice,
    QuarterInPool,
}

const CASES: [(&str, Limit, &str); 5] = [
    ("s06", Limit::None, "without a limit"),
    ("s06", Limit::TenthOnDevice, "with a tenth on the device"),
    ("s06", Limit::QuarterInPool, "with a pool of a quarter"),
    ("s03", Limit::None, "without a limit"),
    ("s03", Limit::QuarterInPool, "with a pool of a quarter"),
];

pub fn measure_all(scale: f64, runs: NonZero<usize>) -> Result<()> {
    for case in 0..CASES.len() {
        let arguments = format!("one-peak {case} --scale {scale} --runs {runs}");
        println!("{}", printed_by(&mut child(arguments.split(' '))?)?);
    }
    Ok(())
}

pub async fn measure(case: usize, scale: f64, runs: NonZero<usize>) -> Result<()> {
    warm_up(DeviceChoice::Auto)?;
    let (name, limit, title) = CASES[case];
    let workload = Workload::named(name)?;
    let source = Source::lineitem(&workload, scale);
    let sizes = in_parallel(cores(), |partition| source.batches(partition).map(|it| used_bytes(&it)).sum::<usize>());
    let bytes: usize = sizes.into_iter().sum();
    let (setup, allowed) = match limit {
        Limit::None => (Setup::default(), 1.3 * bytes as f64 + PINNED_CAP),
        Limit::TenthOnDevice => (Setup::default().with_device_limit(Some(bytes / 10)), 1.3 * bytes as f64 + PINNED_CAP),
        Limit::QuarterInPool => {
            (Setup { pool: Some(bytes / 4), ..Setup::default() }, 1.1 * (bytes / 4) as f64 + PINNED_CAP)
        }
    };
    let small = Source::lineitem(&workload, 0.01).streaming()?;
    run(&Setup::default().session(&small)?, &workload.sql(), Batches::Drop).await?;

    let session = setup.session(&source.streaming()?)?;
    let (idle, mut peaks) = (Idle::now()?, Vec::new());
    for _ in 0..runs.get() {
        let (outcome, peak) = idle.peak_of(run(&session, &workload.sql(), Batches::Drop)).await?;
        let outcome = outcome?;
        if outcome.metric("gpu_rows") != outcome.rows {
            return Err("it ran on the CPU".into());
        }
        peaks.push(peak);
    }
    let peak = median(peaks.into_iter());
    println!("{}", json!({"Case": format!("{name} {title}"), "Data, MB": bytes as f64 / 1e6, "Peak, MB": peak}));
    eprintln!("target: at most {:.0} MB", allowed / 1e6);
    Ok(())
}
