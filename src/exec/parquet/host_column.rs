//! Encodes one field of one row group with the `parquet` crate, as its rows arrive.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, make_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Float16Type, Float32Type, Float64Type};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_err};
use datafusion::physical_plan::metrics::Time;
use futures::channel::mpsc;
use futures::{Stream, StreamExt};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::file::page_index::column_index::ColumnIndexMetaData;

use super::backpressure::{Ticket, WriterMemory};
use super::format::Format;
use super::row_group::{Chunk, EncodedColumn};
use crate::table::contains_type;

/// Some rows of a batch of the sink's input.
pub struct Piece {
    pub batch: RecordBatch,
    /// `None` for all.
    pub rows: Option<UInt32Array>,
    pub _ticket: Arc<Ticket>,
}

pub struct HostColumn {
    pub format: Arc<Format>,
    /// Its index among the file's fields.
    pub field: usize,
    pub memory: Arc<WriterMemory>,
    pub elapsed_compute: Time,
    /// Dead once nobody wants the file any more.
    pub is_wanted: Weak<()>,
}

impl HostColumn {
    /// The column ends when the sender is dropped.
    pub fn spawn(self) -> (mpsc::UnboundedSender<Arc<Piece>>, SpawnedTask<Result<EncodedColumn>>) {
        let (sender, pieces) = mpsc::unbounded();
        (sender, SpawnedTask::spawn(self.encode(pieces)))
    }

    async fn encode(self, mut pieces: mpsc::UnboundedReceiver<Arc<Piece>>) -> Result<EncodedColumn> {
        let (reservation, mut has_nan) = (self.memory.reservation(), false);
        let mut writers = self.format.column_writers(self.field)?;
        while let Some(piece) = pieces.next().await {
            if self.is_wanted.strong_count() == 0 {
                return exec_err!("the write was given up");
            }
            has_nan |= self.write(&mut writers, &piece)?;
            self.memory.record(&reservation, writers.iter().map(ArrowColumnWriter::memory_size).sum());
            drop(piece);
            // The queue may hold a whole row group, and other tasks need the thread too. A column
            // that has no more rows ends at once instead, so that the next one reuses its memory.
            let (queued, _) = pieces.size_hint();
            if queued > 0 {
                tokio::task::yield_now().await;
            }
        }
        let _timer = self.elapsed_compute.timer();
        let mut chunks = writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<Vec<_>, _>>()?;
        for chunk in &mut chunks {
            chunk.close_mut().column_index.take_if(|index| hides_values(index));
        }
        self.memory.record(&reservation, chunks.iter().map(|chunk| chunk.close().bytes_written as usize).sum());
        Ok(EncodedColumn { chunks: chunks.into_iter().map(Chunk::Host).collect(), has_nan, _memory: reservation })
    }

    /// Returns whether the rows may hold a NaN.
    fn write(&self, writers: &mut [ArrowColumnWriter], Piece { batch, rows, .. }: &Piece) -> Result<bool> {
        let (_timer, whole) = (self.elapsed_compute.timer(), batch.column(self.format.columns[self.field].input));
        let array = rows.as_ref().map_or_else(|| Ok(Arc::clone(whole)), |rows| take(whole, rows, None))?;
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(self.format.schema.field(self.field), &array)?) {
            writer.write(&leaf)?;
        }
        Ok(may_hold_nan(&array))
    }
}

/// Within a nested array this also sees values that no row uses, which costs only some statistics.
pub fn may_hold_nan(array: &ArrayRef) -> bool {
    match array.data_type() {
        DataType::Float16 => array.as_primitive::<Float16Type>().iter().flatten().any(|value| value.is_nan()),
        DataType::Float32 => array.as_primitive::<Float32Type>().iter().flatten().any(f32::is_nan),
        DataType::Float64 => array.as_primitive::<Float64Type>().iter().flatten().any(f64::is_nan),
        nested if contains_type(nested, &DataType::is_floating) => {
            array.to_data().child_data().iter().any(|child| may_hold_nan(&make_array(child.clone())))
        }
        _ => false,
    }
}

/// The `parquet` crate takes a page of lists for one of nulls if it has as many nulls as rows. Readers would skip it.
fn hides_values(index: &ColumnIndexMetaData) -> bool {
    let has_values =
        |page| index.definition_level_histogram(page).and_then(<[i64]>::last).is_some_and(|&count| count > 0);
    (0..index.num_pages() as usize).any(|page| index.is_null_page(page) && has_values(page))
}
