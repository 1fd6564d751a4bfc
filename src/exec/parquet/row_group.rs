//! A row group on its way from the encoders to a file.

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::MemoryReservation;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::writer::SerializedRowGroupWriter;

use super::backpressure::Ticket;
use crate::table::parquet::ColumnChunk;

pub struct RowGroup {
    /// By field of the file.
    pub columns: Vec<SpawnedTask<Result<EncodedColumn>>>,
    pub ticket: Ticket,
}

/// One field of one row group.
pub struct EncodedColumn {
    /// By leaf.
    pub chunks: Vec<Chunk>,
    pub has_nan: bool,
    pub _memory: MemoryReservation,
}

pub enum Chunk {
    Host(ArrowColumnChunk),
    Device(ColumnChunk),
}

impl Chunk {
    pub fn close(&mut self) -> &mut ColumnCloseResult {
        match self {
            Self::Host(chunk) => chunk.close_mut(),
            Self::Device(chunk) => &mut chunk.close,
        }
    }

    pub fn append_to(self, group: &mut SerializedRowGroupWriter<Vec<u8>>) -> Result<()> {
        Ok(match self {
            Self::Host(chunk) => chunk.append_to_row_group(group),
            Self::Device(chunk) => group.append_column(&chunk.bytes, chunk.close),
        }?)
    }
}
