//! A file whose rows arrive a batch at a time. The host encodes all their columns.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::common::Result;
use datafusion::object_store::path::Path;

use super::backpressure::Ticket;
use super::host_column::Piece;
use super::output::{OpenFile, OpenGroup, Output};

/// When the memory pool is full, a row group ends early, but not before its rows had this many bytes.
const MIN_GROUP_BYTES: usize = 1 << 20;

/// A batch with rows, for which the encoders have room.
pub struct Admitted {
    pub batch: RecordBatch,
    bytes_per_row: usize,
    ticket: Arc<Ticket>,
}

impl Admitted {
    pub async fn by(output: &mut Output, batch: RecordBatch) -> Result<Self> {
        let (bytes, ticket) = output.admit(&batch).await?;
        Ok(Self { bytes_per_row: bytes.div_ceil(batch.num_rows()), batch, ticket })
    }
}

pub enum Selection {
    Range(Range<usize>),
    Indices(UInt32Array),
}

impl Selection {
    fn len(&self) -> usize {
        match self {
            Self::Range(rows) => rows.len(),
            Self::Indices(rows) => rows.len(),
        }
    }

    /// So many of the rows, from `first` on.
    fn piece(&self, of: &Admitted, first: usize, count: usize) -> Piece {
        let (batch, rows) = match self {
            Self::Range(_) if count == of.batch.num_rows() => (of.batch.clone(), None),
            Self::Range(rows) => (of.batch.slice(rows.start + first, count), None),
            Self::Indices(rows) => (of.batch.clone(), Some(rows.slice(first, count))),
        };
        Piece { batch, rows, _ticket: Arc::clone(&of.ticket) }
    }
}

pub struct GrowingFile {
    file: OpenFile,
    pub rows: usize,
    /// With its rows and their bytes.
    group: Option<(OpenGroup, usize, usize)>,
}

impl GrowingFile {
    pub fn open(output: &mut Output, folder: Path) -> Self {
        Self { file: output.open_file(folder), rows: 0, group: None }
    }

    pub async fn push(&mut self, output: &mut Output, of: &Admitted, selection: Selection) -> Result<()> {
        let (most, mut first) = (output.format.rows_per_group(), 0);
        while first < selection.len() {
            let (group, rows, bytes) = match self.group.take() {
                Some(open) => open,
                None => (output.open_group(&self.file, Vec::new()), 0, 0),
            };
            let count = (selection.len() - first).min(most - rows);
            group.push(selection.piece(of, first, count));
            let (rows, bytes) = (rows + count, bytes + count * of.bytes_per_row);
            match rows == most || (bytes >= MIN_GROUP_BYTES && output.memory.take_refusal()) {
                true => output.close_group(group, bytes).await?,
                false => self.group = Some((group, rows, bytes)),
            }
            (first, self.rows) = (first + count, self.rows + count);
        }
        Ok(())
    }

    pub async fn complete(self, output: &mut Output) -> Result<()> {
        if let Some((group, _, bytes)) = self.group {
            output.close_group(group, bytes).await?;
        }
        output.complete_file(self.file).await
    }
}
