//! Writes rows that lie on the device. It encodes the columns that it can, and the host the others.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{NullArray, RecordBatch};
use datafusion::common::{DataFusionError, internal_datafusion_err};
use datafusion::object_store::path::Path;

use super::backpressure::WriterMemory;
use super::device_column::{DeviceColumns, cause_of};
use super::file_ranges::{Partitions, by_partition, by_range};
use super::file_sizes::FileSizes;
use super::format::Format;
use super::host_column::Piece;
use super::names::Names;
use super::output::{OpenGroup, Output};
use crate::exec::download::{self, Chunks};
use crate::exec::execution::{ExecError, ExecResult};
use crate::exec::memory::Charge;
use crate::exec::source::{DeviceRows, OrderedColumns};
use crate::table::parquet::{ColumnEncoder, DeviceCompression};
use crate::table::{RowOrder, with_placeholders};

/// A chunk waits for the device about ten times, and the host encodes fewer rows than this meanwhile.
const MIN_GROUP_ROWS: usize = 16_384;

type Files = Vec<(Path, Range<usize>)>;

/// Declines if the host is to encode everything.
pub fn check_it_pays(format: &Format, memory: &WriterMemory, rows: &DeviceRows) -> ExecResult<()> {
    let count = rows.order.rows();
    decline_unless(count.div_ceil(format.rows_per_group()) <= most_groups(rows), "its row groups are small")?;
    let has_room = memory.has_room_for(2 * rows.size.with_rows(count.min(format.rows_per_group())).bytes);
    decline_unless(has_room, "the memory pool has no room for its pages beside the input")
}

/// With more row groups than this, the host is faster.
fn most_groups(rows: &DeviceRows) -> usize {
    if rows.gpu.options.is_forced() { rows.order.rows() } else { rows.order.rows() / MIN_GROUP_ROWS }
}

/// Returns the number of rows. It may still decline.
pub async fn write(output: &mut Output, source: &OrderedColumns, sizes: FileSizes) -> ExecResult<usize> {
    let format = Arc::clone(&output.format);
    let rows = source.order.rows();
    let takes_any = encoders(&format, source, &source.order).iter().any(Option::is_some);
    decline_unless(takes_any, "it takes none of the columns")?;

    let (order, files) = cut_into_files(&output.names, source, sizes).await?;
    let encoders = encoders(&format, source, &order);
    let device = DeviceColumns::new(&source.gpu, &output.memory);
    let on_host = format.columns.iter().zip(&encoders).filter(|(_, encoder)| encoder.is_none());
    let on_host: Vec<_> = on_host.map(|(column, _)| source.columns[column.input]).collect();
    let mut host_rows = HostRows::new(source, &order, &on_host).await?;
    for (folder, rows) in files {
        let file = output.open_file(folder);
        for start in rows.clone().step_by(format.rows_per_group()) {
            let rows = start..rows.end.min(start.saturating_add(format.rows_per_group()));
            let bytes = source.size.with_rows(rows.len()).bytes;
            let spawn = |encoder| device.spawn(encoder, rows.clone(), bytes / encoders.len());
            let group = output.open_group(&file, encoders.iter().map(|encoder| encoder.as_ref().map(spawn)).collect());
            if let Some(host_rows) = &mut host_rows {
                host_rows.deal(output, &group, rows.len()).await?;
            }
            output.close_group(group, bytes).await.map_err(cause_of)?;
        }
        output.complete_file(file).await.map_err(cause_of)?;
    }
    output.finish(rows).await.map_err(cause_of)?;
    device.report(&output.metrics);
    Ok(rows)
}

fn decline_unless(condition: bool, reason: &str) -> ExecResult<()> {
    condition.then_some(()).ok_or_else(|| ExecError::Declined(reason.into()))
}

/// By field of the files.
fn encoders(format: &Format, source: &OrderedColumns, order: &Arc<RowOrder>) -> Vec<Option<Arc<ColumnEncoder>>> {
    let compression = match &source.gpu.options {
        options if !options.compress_pages => DeviceCompression::Never,
        options if options.is_forced() => DeviceCompression::Forced,
        _ => DeviceCompression::WhereItPays,
    };
    let encoders = format.columns.iter().map(|column| {
        let leaf = format.leaves.columns().get(column.leaves.start).filter(|_| column.leaves.len() == 1)?;
        ColumnEncoder::new(order, source.columns[column.input]?, Arc::clone(leaf), &format.properties, compression)
            .map(Arc::new)
    });
    encoders.collect()
}

/// Also returns the order that the files' rows are in. The source's keys are the partition columns, if there are any.
async fn cut_into_files(
    names: &Names,
    source: &OrderedColumns,
    sizes: FileSizes,
) -> ExecResult<(Arc<RowOrder>, Files)> {
    let order = Arc::clone(&source.order);
    let keys = source.keys.clone();
    if names.partitions.columns.is_empty() {
        let ranges = source.gpu.with_stream(move |stream| by_range(&stream, &order, &keys, sizes)).await?;
        let folder = names.folder(&[], 0)?;
        return Ok((Arc::clone(&source.order), ranges.into_iter().map(|rows| (folder.clone(), rows)).collect()));
    }

    let columns: Vec<_> = keys.iter().map(|key| key.column).collect();
    let examples = with_placeholders(&source.schema, |column| columns.contains(&column));
    let most = most_groups(source);
    let partitions = source.gpu.with_stream(move |stream| by_partition(stream, &order, &keys, examples, most));
    let Some(Partitions { order, rows, examples }) = partitions.await? else {
        return Err(ExecError::Declined("its partitions are small".into()));
    };
    let mut folders = Vec::new();
    for batch in examples {
        let values: Vec<_> = columns.iter().map(|&column| Arc::clone(batch.column(column))).collect();
        for row in 0..batch.num_rows() {
            folders.push(names.folder(&values, row)?);
        }
    }
    Ok((order, folders.into_iter().zip(rows).collect()))
}

/// The columns that the host encodes, as they come down.
struct HostRows<'a> {
    source: &'a OrderedColumns,
    chunks: Chunks,
    _in_flight: Charge,
    batches: VecDeque<RecordBatch>,
}

impl<'a> HostRows<'a> {
    /// `None` without `columns`, which are among the source's.
    async fn new(
        source: &'a OrderedColumns,
        order: &Arc<RowOrder>,
        columns: &[Option<usize>],
    ) -> ExecResult<Option<Self>> {
        if columns.is_empty() {
            return Ok(None);
        }
        let wanted =
            download::Output::plain(with_placeholders(&source.schema, |column| columns.contains(&Some(column))));
        let mut in_flight = source.gpu.account.charge();
        let chunks = Chunks::open(&source.gpu, order, &wanted, &mut in_flight).await?;
        Ok(Some(Self { source, chunks, _in_flight: in_flight, batches: VecDeque::new() }))
    }

    /// Gives the next `rows` to `group`.
    async fn deal(&mut self, output: &mut Output, group: &OpenGroup, mut rows: usize) -> ExecResult<()> {
        while rows > 0 {
            let Some(batch) = self.batches.pop_front() else {
                let chunk = self.chunks.next().await?;
                self.batches = chunk.ok_or_else(|| internal_datafusion_err!("a row group lacks {rows} rows"))?.into();
                continue;
            };
            let count = rows.min(batch.num_rows());
            if count < batch.num_rows() {
                self.batches.push_front(batch.slice(count, batch.num_rows() - count));
            }
            let columns = self.source.columns.iter().map(|column| match *column {
                Some(column) => ("", batch.column(column).slice(0, count)),
                None => ("", Arc::new(NullArray::new(count)) as _),
            });
            let batch = RecordBatch::try_from_iter(columns).map_err(DataFusionError::from)?;
            let (_, ticket) = output.admit(&batch).await.map_err(cause_of)?;
            group.push(Piece { batch, rows: None, _ticket: ticket });
            rows -= count;
        }
        Ok(())
    }
}
