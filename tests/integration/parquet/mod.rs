//! `GpuParquetSinkExec`.

mod cases;
mod compression;
mod failures;
mod folders;
pub mod inspect;
mod options;
mod property;

use std::fs;
use std::path::{Path, PathBuf};

use datafusion::prelude::SessionContext;

use crate::harness::*;

/// `rest` follows the path in the statement.
pub async fn copy(session: &SessionContext, query: &str, to: &Path, rest: &str) -> Outcome {
    run(session, &copy_statement(query, to, rest)).await
}

fn copy_statement(query: &str, to: &Path, rest: &str) -> String {
    format!("COPY ({}\n) TO '{}' STORED AS PARQUET {rest}", query.trim().trim_end_matches(';'), to.display())
}

/// At any depth, in the order of their names.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Whether it has neither files nor folders, hidden ones included.
pub fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

/// A metric of the node that writes, which must be ours.
#[track_caller]
pub fn writer_metric(outcome: &Outcome, name: &str) -> usize {
    assert_eq!(outcome.plan.name(), "GpuParquetSinkExec", "{}", outcome.plan_text());
    metric_of(outcome.plan.as_ref(), name)
}
