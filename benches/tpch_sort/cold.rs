//! What the first large query of a process pays for starting the GPU.

use std::error::Error;
use std::process::Command;

use crate::support::table::Table;
use crate::support::workload::Workload;
use crate::support::{Batches, Sessions, run};

/// Runs [`measure`] in a fresh process, whose driver has an empty cache.
pub fn in_child(scale: f64) -> Result<(), Box<dyn Error>> {
    let (cache, mut child) = (tempfile::tempdir()?, Command::new(std::env::current_exe()?));
    child.args(["--cold-child", "--scale", &scale.to_string()]).env("CUDA_CACHE_PATH", cache.path());
    if child.status()?.success() { Ok(()) } else { Err("the cold run failed".into()) }
}

pub async fn measure(scale: f64) -> Result<(), Box<dyn Error>> {
    let (sessions, sql) = (Sessions::new(&Table::lineitem(scale))?, Workload::named("s06")?.sql());
    let cold = run(&sessions.gpu, &sql, Batches::Drop).await?;
    let warm = run(&sessions.gpu, &sql, Batches::Drop).await?;
    println!("s06 cold: {:.0} ms, then {:.0} ms (target: at most 700 more)", cold.ms(), warm.ms());
    if cold.metric("gpu_rows") == cold.rows { Ok(()) } else { Err("it ran on the CPU".into()) }
}
