//! Prints CSV, TSV and JSON as the batches arrive, so that a result of any size takes little memory.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::json::ArrayWriter;
use datafusion::common::Result;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::DataFrame;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use futures::TryStreamExt;

use crate::progress::RowsArePrintedAtOnce;

/// Whether [`print_rows`] takes the format. The others are tables, whose widths depend on all rows.
pub fn is_streamed(format: PrintFormat) -> bool {
    !matches!(format, PrintFormat::Table | PrintFormat::Automatic)
}

pub async fn print_rows(frame: DataFrame, printing: &PrintOptions, start: Instant) -> Result<()> {
    let context = frame.task_ctx();
    let config = context.session_config().clone().with_extension(Arc::new(RowsArePrintedAtOnce));
    let style = config.options().format.clone();
    let mut batches =
        execute_stream(frame.create_physical_plan().await?, Arc::new(context.with_session_config(config)))?;

    let max_rows = if let MaxRows::Limited(rows) = printing.maxrows { rows } else { usize::MAX };
    let (mut json_array, mut rows) = (None, 0);
    while let Some(batch) = batches.try_next().await? {
        let (shown, is_first) = (batch.slice(0, batch.num_rows().min(max_rows.saturating_sub(rows))), rows == 0);
        rows += batch.num_rows();
        match printing.format {
            _ if shown.num_rows() == 0 => {}
            PrintFormat::Json => json_array.get_or_insert_with(|| ArrayWriter::new(io::stdout())).write(&shown)?,
            format => {
                format.print_batches(
                    &mut io::stdout().lock(),
                    shown.schema(),
                    &[shown],
                    MaxRows::Unlimited,
                    is_first,
                    &style,
                )?;
            }
        }
    }
    // A statement such as `SET` has no columns, and prints nothing.
    if rows.min(max_rows) == 0 && !batches.schema().fields().is_empty() {
        let header = |delimiter| {
            WriterBuilder::new()
                .with_delimiter(delimiter)
                .build(io::stdout())
                .write(&RecordBatch::new_empty(batches.schema()))
        };
        match printing.format {
            PrintFormat::Csv => header(b',')?,
            PrintFormat::Tsv => header(b'\t')?,
            PrintFormat::Json => writeln!(io::stdout(), "[]")?,
            _ => {}
        }
    }
    if let Some(mut json_array) = json_array {
        json_array.finish()?;
        writeln!(io::stdout())?;
    }
    // With no batches, this prints only the count and the time.
    printing.print_batches(batches.schema(), &[], start, rows, &style)
}
