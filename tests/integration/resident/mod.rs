//! `GpuTable`.

mod lifetime;
mod queries;

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_gpu_sort::GpuTable;

use crate::harness::*;

/// The rows of `partitions`, each batch after a copy of itself. A last column, `keep`, is true for only the originals.
pub fn table_with_decoys(schema: &Schema, partitions: &[Vec<RecordBatch>]) -> GpuTable {
    let fields = schema.fields().iter().cloned().chain([Field::new("keep", DataType::Boolean, true).into()]);
    let schema = Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()));
    let marked = |batch: &RecordBatch, keep: bool| {
        let marks: BooleanArray = (0..batch.num_rows()).map(|row| (keep || row % 2 == 0).then_some(keep)).collect();
        RecordBatch::try_new(Arc::clone(&schema), [batch.columns(), &[Arc::new(marks)]].concat()).unwrap()
    };
    let doubled = |batches: &Vec<RecordBatch>| {
        batches.iter().flat_map(|batch| [false, true].map(|keep| marked(batch, keep))).collect()
    };
    GpuTable::try_new(Arc::clone(&schema), partitions.iter().map(doubled).collect()).unwrap()
}

/// A session with [`register_sample`] as `gpu.t`, and a stock one that has it under the same name.
async fn sessions(config: SessionConfig, rows: usize) -> [SessionContext; 2] {
    let sessions = [session(config), stock_session()];
    run(&sessions[1], "CREATE SCHEMA gpu").await;
    for session in &sessions {
        register_sample(session, rows);
        run(session, "CREATE TABLE gpu.t AS SELECT * FROM t").await;
    }
    sessions
}

async fn run_both([ours, stock]: &[SessionContext; 2], sql: &str) -> Outcome {
    let (outcome, expected) = (run(ours, sql).await, run(stock, sql).await);
    match sql.contains(" OVER ") || sql.contains("DISTINCT") || !sql.contains("ORDER BY") {
        true => outcome.assert_same_rows_in_any_order(&expected),
        false => outcome.assert_same_rows(&expected),
    }
    outcome
}

/// As `table.column`, with spaces between them.
async fn resident(session: &SessionContext) -> String {
    let listed =
        run(session, "SELECT table_name || '.' || column_name FROM gpu.resident_columns WHERE device_bytes > 0")
            .await
            .text();
    listed
        .lines()
        .skip(3)
        .filter(|line| line.starts_with('|'))
        .map(|line| line.trim_matches(['|', ' ']))
        .collect::<Vec<_>>()
        .join(" ")
}
