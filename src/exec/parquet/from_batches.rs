//! Writes sorted batches. The host encodes all their columns.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array, make_comparator};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::object_store::path::Path;
use datafusion::physical_expr::PhysicalSortRequirement;
use foldhash::fast::RandomState;
use futures::TryStreamExt;

use super::backpressure::Ticket;
use super::file_sizes::{FileSizes, Keys};
use super::host_column::Piece;
use super::output::{OpenFile, OpenGroup, Output};
use crate::table::partition_point;

/// When the memory pool is full, a row group ends early, but not before its rows had this many bytes.
const MIN_GROUP_BYTES: usize = 1 << 20;

/// Returns the number of rows. `file_sizes` is called when the first batch has arrived, and so the sort has seen all rows.
pub async fn write(
    output: &mut Output,
    mut batches: SendableRecordBatchStream,
    order: &[PhysicalSortRequirement],
    file_sizes: impl Fn() -> FileSizes,
) -> Result<usize> {
    let (mut rows, mut router) =
        (0, Router { output, files: Vec::new(), by_partition: HashMap::default(), last_keys: Vec::new() });
    let mut sizes = None;
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() > 0 {
            rows += batch.num_rows();
            let (bytes, ticket) = router.output.admit(&batch).await?;
            let batch = Admitted { bytes_per_row: bytes.div_ceil(batch.num_rows()), batch, ticket };
            match router.output.names.partition_columns.is_empty() {
                true => router.by_range(&batch, order, *sizes.get_or_insert_with(&file_sizes)).await?,
                false => router.by_partition(&batch).await?,
            }
        }
    }
    // The sort's memory is free for the last groups.
    drop(batches);
    let Router { output, mut files, .. } = router;
    if rows == 0 && output.names.is_single_file {
        files.push(GrowingFile::open(output, output.names.folder(&[], 0)?));
    }
    for file in files {
        file.complete(output).await?;
    }
    output.finish(rows).await.map(|()| rows)
}

struct Admitted {
    batch: RecordBatch,
    bytes_per_row: usize,
    ticket: Arc<Ticket>,
}

/// Sends each row to its file.
struct Router<'a> {
    output: &'a mut Output,
    files: Vec<GrowingFile>,
    /// The index of a file, by its partition's values as `arrow-row` bytes.
    by_partition: HashMap<Box<[u8]>, usize, RandomState>,
    /// Those of the last row so far.
    last_keys: Vec<ArrayRef>,
}

impl Router<'_> {
    async fn by_range(&mut self, rows: &Admitted, order: &[PhysicalSortRequirement], sizes: FileSizes) -> Result<()> {
        let (count, order) = (rows.batch.num_rows(), if self.output.names.is_single_file { &[] } else { order });
        let keys = order.iter().map(|key| key.expr.evaluate(&rows.batch)?.into_array(count));
        let (keys, mut start) = (keys.collect::<Result<Vec<_>>>()?, 0);
        while start < count {
            let mut file = match self.files.pop() {
                Some(file) => file,
                None => GrowingFile::open(self.output, self.output.names.folder(&[], 0)?),
            };
            let next_change = |which, from| self.next_change(&keys, which, start + from).map(|row| row - start);
            let end = start + sizes.cut(file.rows, count - start, next_change)?;
            file.push(self.output, rows, Selection::Range(start..end)).await?;
            if end < count {
                file.complete(self.output).await?
            } else {
                self.files.push(file)
            }
            start = end;
        }
        self.last_keys = keys.iter().map(|key| key.slice(count - 1, 1)).collect();
        Ok(())
    }

    /// The first row from `from` on whose `keys` differ from those of the row before. Without keys, any row is one.
    fn next_change(&self, keys: &[ArrayRef], which: Keys, from: usize) -> Result<usize> {
        let Some(first) = keys.first() else { return Ok(from) };
        let (before, row) = if from == 0 { (&self.last_keys[..], 0) } else { (keys, from - 1) };
        let compared = keys.iter().zip(before).take(if which == Keys::First { 1 } else { keys.len() });
        let compared = compared.map(|(key, before)| make_comparator(key, before, Default::default()));
        let compared = compared.collect::<Result<Vec<_>, _>>()?;
        Ok(partition_point(from, first.len(), |other| compared.iter().all(|compare| compare(other, row).is_eq())))
    }

    async fn by_partition(&mut self, rows: &Admitted) -> Result<()> {
        let columns =
            self.output.names.partition_columns.iter().map(|(_, index)| Arc::clone(rows.batch.column(*index)));
        let columns: Vec<_> = columns.collect();
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let values = RowConverter::new(fields.collect())?.convert_columns(&columns)?;

        let mut rows_of_files = HashMap::<usize, Vec<u32>, RandomState>::default();
        for (row, value) in values.iter().enumerate() {
            let file = self.by_partition.get(value.data()).copied().unwrap_or(self.files.len());
            if file == self.files.len() {
                self.by_partition.insert(value.data().into(), file);
                self.files.push(GrowingFile::open(self.output, self.output.names.folder(&columns, row)?));
            }
            rows_of_files.entry(file).or_default().push(row as u32);
        }
        for (file, indices) in rows_of_files {
            let is_all = indices.len() == rows.batch.num_rows();
            let selection =
                if is_all { Selection::Range(0..indices.len()) } else { Selection::Indices(indices.into()) };
            self.files[file].push(self.output, rows, selection).await?;
        }
        Ok(())
    }
}

enum Selection {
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

/// A file whose rows arrive a batch at a time.
struct GrowingFile {
    file: OpenFile,
    rows: usize,
    /// With its rows and their bytes.
    group: Option<(OpenGroup, usize, usize)>,
}

impl GrowingFile {
    fn open(output: &mut Output, folder: Path) -> Self {
        Self { file: output.open_file(folder), rows: 0, group: None }
    }

    async fn push(&mut self, output: &mut Output, of: &Admitted, selection: Selection) -> Result<()> {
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

    async fn complete(self, output: &mut Output) -> Result<()> {
        self.file.complete();
        match self.group {
            Some((group, _, bytes)) => output.close_group(group, bytes).await,
            None => Ok(()),
        }
    }
}
