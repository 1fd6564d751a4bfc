//! The reports of the ranges that have been written. The last step checks them, and publishes their files.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, LargeStringArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::{Result, exec_err};

use crate::exec::StagedFiles;

/// That of DataFusion's sink.
pub static COUNT: LazyLock<SchemaRef> = LazyLock::new(|| Arc::new(Schema::new([Arc::clone(&REPORT.fields()[0])])));
/// `names` has a line for each file. No path of an object store has a line break.
pub static REPORT: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("count", DataType::UInt64, false),
        Field::new("digest", DataType::UInt64, false),
        Field::new("folder", DataType::LargeUtf8, false),
        Field::new("names", DataType::LargeUtf8, false),
    ]))
});

pub fn report(rows: usize, digest: u64, files: StagedFiles) -> Result<RecordBatch> {
    let numbers = [rows as u64, digest].map(|number| Arc::new(UInt64Array::from_value(number, 1)) as _);
    let texts = [files.folder, files.names.join("\n")].map(|text| Arc::new(LargeStringArray::from(vec![text])) as _);
    Ok(RecordBatch::try_new(Arc::clone(&REPORT), [numbers, texts].concat())?)
}

/// The rows and the files of all ranges.
///
/// Ballista may write one range again from rows that were routed again, and keep the others. Rows of a key that
/// is divided among ranges could then be missing, or be there twice.
pub fn read_reports(reports: &[RecordBatch]) -> Result<(usize, Vec<StagedFiles>)> {
    let numbers =
        |index| reports.iter().flat_map(move |batch| batch.column(index).as_primitive::<UInt64Type>().values());
    let texts = |index| reports.iter().flat_map(move |batch| batch.column(index).as_string::<i64>().iter().flatten());
    if numbers(1).min() != numbers(1).max() {
        return exec_err!("tasks that ran again have written ranges that may not fit the others. Run COPY again");
    }
    let files = texts(2).zip(texts(3));
    let files = files
        .map(|(folder, names)| StagedFiles { folder: folder.into(), names: names.lines().map(Into::into).collect() });
    Ok((numbers(0).sum::<u64>() as usize, files.collect()))
}
