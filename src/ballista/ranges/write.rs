//! The reports of the ranges that have been written, and their sum.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::{Result, exec_err};

/// That of DataFusion's sink.
pub static COUNT: LazyLock<SchemaRef> = LazyLock::new(|| of_numbers(&["count"]));
pub static REPORT: LazyLock<SchemaRef> = LazyLock::new(|| of_numbers(&["count", "digest"]));

fn of_numbers(names: &[&str]) -> SchemaRef {
    Arc::new(Schema::new(names.iter().map(|name| Field::new(*name, DataType::UInt64, false)).collect::<Vec<_>>()))
}

fn row(schema: &SchemaRef, numbers: &[u64]) -> Result<RecordBatch> {
    let columns = numbers.iter().map(|&number| Arc::new(UInt64Array::from_value(number, 1)) as _);
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect())?)
}

pub fn report(rows: usize, digest: u64) -> Result<RecordBatch> {
    row(&REPORT, &[rows as u64, digest])
}

/// Ballista may write one range again from rows that were routed again, and keep the others. Rows of a key that
/// is divided among ranges could then be missing, or be there twice.
pub fn count(reports: &[RecordBatch]) -> Result<RecordBatch> {
    let column =
        |index| reports.iter().flat_map(move |batch| batch.column(index).as_primitive::<UInt64Type>().values());
    if column(1).min() != column(1).max() {
        return exec_err!(
            "tasks that ran again have written ranges that may not fit the others. Remove the files, and run COPY again"
        );
    }
    row(&COUNT, &[column(0).sum()])
}
