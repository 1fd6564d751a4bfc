//! Peak resident memory above a warm, idle process. Allocators keep memory, so each case has a process.

use std::process::Command;

use crate::Result;
use crate::source::{Setup, Source};
use crate::support::resident::with_peak;
use crate::support::table::used_bytes;
use crate::support::workload::Workload;
use crate::support::{Batches, cores, in_parallel, run};

const PINNED_CAP: f64 = (1 << 30) as f64;

#[derive(Clone, Copy, Debug)]
enum Limit {
    None,
    TenthOnDevice,
    QuarterInPool,
}

const CASES: [(&str, Limit); 5] = [
    ("s06", Limit::None),
    ("s06", Limit::TenthOnDevice),
    ("s06", Limit::QuarterInPool),
    ("s03", Limit::None),
    ("s03", Limit::QuarterInPool),
];

pub fn measure_all(scale: f64) -> Result<()> {
    (0..CASES.len()).try_for_each(|case| {
        let mut child = Command::new(std::env::current_exe()?);
        let status = child.args(["--memory-case", &case.to_string(), "--scale", &scale.to_string()]).status()?;
        if status.success() { Ok(()) } else { Err(format!("case {case} failed").into()) }
    })
}

pub async fn measure(case: usize, scale: f64) -> Result<()> {
    let (name, limit) = CASES[case];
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
    let (outcome, peak) = with_peak(run(&session, &workload.sql(), Batches::Drop)).await?;
    let outcome = outcome?;
    let (data, peak, allowed) = (bytes as f64 / 1e6, peak as f64 / 1e6, allowed / 1e6);
    println!("{name}, limit {limit:?}: {peak:.0} MB resident for {data:.0} MB of data (target: at most {allowed:.0})");
    if outcome.metric("gpu_rows") == outcome.rows { Ok(()) } else { Err("it ran on the CPU".into()) }
}
