//! Writes rows that lie sorted on the device. It encodes the columns that it can, and the host the others.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, internal_datafusion_err};
use datafusion::object_store::path::Path;

use super::device_column::{DeviceColumns, cause_of};
use super::file_ranges::{Partitions, by_partition, by_range};
use super::file_sizes::FileSizes;
use super::format::Format;
use super::host_column::Piece;
use super::names::Names;
use super::output::{OpenGroup, Output};
use crate::device::{Stream, Workspace};
use crate::exec::error::{ExecError, ExecResult};
use crate::exec::sort::DeviceRows;
use crate::table::parquet::{ColumnEncoder, DeviceCompression};
use crate::table::{Download, Gather, RowOrder, SortKey, with_placeholders};

/// A chunk waits for the device about ten times, and the host encodes fewer rows than this meanwhile.
const MIN_GROUP_ROWS: usize = 16_384;

type Files = Vec<(Path, Range<usize>)>;

/// Returns the number of rows. If it declines, the host is to encode everything.
pub async fn write(output: &mut Output, sorted: &DeviceRows<'_>, sizes: FileSizes) -> ExecResult<usize> {
    let (format, rows) = (Arc::clone(&output.format), sorted.order.rows());
    let most_groups = if sorted.gpu.options.is_forced() { rows } else { rows / MIN_GROUP_ROWS };
    let group_bytes = |rows: usize| rows * sorted.bytes_per_row;
    decline_unless(rows > 0 && rows.div_ceil(format.rows_per_group()) <= most_groups, "its row groups are small")?;
    let has_room = output.memory.has_room_for(2 * group_bytes(rows.min(format.rows_per_group())));
    decline_unless(has_room, "the memory pool has no room for its pages beside the sort's input")?;
    decline_unless(
        encoders(&format, sorted, sorted.order).iter().any(Option::is_some),
        "it takes none of the columns",
    )?;

    let (order, files) = cut_into_files(&output.names, sorted, sizes, most_groups).await?;
    let (encoders, device) = (encoders(&format, sorted, &order), DeviceColumns::new(sorted.gpu, &output.memory));
    let on_host = format.columns.iter().zip(&encoders).filter(|(_, encoder)| encoder.is_none());
    let mut host_rows =
        HostRows::new(sorted, order, on_host.map(|(column, _)| sorted.columns[column.input]).collect()).await?;
    for (folder, rows) in files {
        let file = output.open_file(folder);
        for start in rows.clone().step_by(format.rows_per_group()) {
            let rows = start..rows.end.min(start.saturating_add(format.rows_per_group()));
            let bytes = group_bytes(rows.len());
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
fn encoders(format: &Format, sorted: &DeviceRows<'_>, order: &Arc<RowOrder>) -> Vec<Option<Arc<ColumnEncoder>>> {
    let compression = match &sorted.gpu.options {
        options if !options.compress_pages => DeviceCompression::Never,
        options if options.is_forced() => DeviceCompression::Forced,
        _ => DeviceCompression::WhereItPays,
    };
    let encoders = format.columns.iter().map(|column| {
        let leaf = format.leaves.columns().get(column.leaves.start).filter(|_| column.leaves.len() == 1)?;
        ColumnEncoder::new(order, sorted.columns[column.input], Arc::clone(leaf), &format.properties, compression)
            .map(Arc::new)
    });
    encoders.collect()
}

/// Also returns the order that the files' rows are of.
async fn cut_into_files(
    names: &Names,
    sorted: &DeviceRows<'_>,
    sizes: FileSizes,
    most: usize,
) -> ExecResult<(Arc<RowOrder>, Files)> {
    let (gpu, order, keys) = (sorted.gpu, Arc::clone(sorted.order), sorted.keys.to_vec());
    let workspace = Workspace::open_ended(&gpu.client);
    if names.partitions.columns.is_empty() {
        let ranges = gpu.threads.run(move || by_range(&Stream::new(&workspace)?, &order, &keys, sizes)).await?;
        let folder = names.folder(&[], 0)?;
        return Ok((Arc::clone(sorted.order), ranges.into_iter().map(|rows| (folder.clone(), rows)).collect()));
    }

    let columns: Vec<_> = names.partitions.columns.iter().map(|(_, input)| sorted.columns[*input]).collect();
    let key =
        |&column: &usize| SortKey::new(column, sorted.schema.field(column).data_type().clone(), Default::default());
    let partition_keys: Vec<_> = columns.iter().map(key).collect();
    let can_order = !sorted.has_limit && partition_keys.iter().all(|key| order.table().can_order_by(key));
    decline_unless(can_order, "it cannot order these rows by their partitions")?;
    let examples = with_placeholders(sorted.schema, |column| columns.contains(&column));
    let cut = move || by_partition(Stream::new(&workspace)?, &order, &partition_keys, &keys, examples, most);
    let Some(Partitions { order, rows, examples }) = gpu.threads.run(cut).await? else {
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
    sorted: &'a DeviceRows<'a>,
    download: Download,
    batches: VecDeque<RecordBatch>,
}

impl<'a> HostRows<'a> {
    /// `None` without `columns`, which are the table's.
    async fn new(sorted: &'a DeviceRows<'a>, order: Arc<RowOrder>, columns: Vec<usize>) -> ExecResult<Option<Self>> {
        if columns.is_empty() {
            return Ok(None);
        }
        let (gpu, schema) = (sorted.gpu, with_placeholders(sorted.schema, |column| columns.contains(&column)));
        let (workspace, options) = (Workspace::open_ended(&gpu.client), gpu.output_options());
        let gather = gpu.threads.run(move || Gather::new(Stream::new(&workspace)?, order, schema, options)).await?;
        Ok(Some(Self { sorted, download: Download::new(gather, gpu.threads.clone(), None), batches: VecDeque::new() }))
    }

    /// Gives the next `rows` to `group`.
    async fn deal(&mut self, output: &mut Output, group: &OpenGroup, mut rows: usize) -> ExecResult<()> {
        while rows > 0 {
            let Some(batch) = self.batches.pop_front() else {
                let chunk = self.download.next(self.sorted.chunks_in_flight).await?;
                let chunk = chunk.ok_or_else(|| internal_datafusion_err!("a row group lacks {rows} rows"))?;
                self.sorted.gpu.metrics.downloaded_bytes.add(chunk.downloaded_bytes);
                self.batches = chunk.batches.into();
                continue;
            };
            let count = rows.min(batch.num_rows());
            if count < batch.num_rows() {
                self.batches.push_front(batch.slice(count, batch.num_rows() - count));
            }
            let batch = batch.slice(0, count).project(self.sorted.columns).map_err(DataFusionError::from)?;
            let (_, ticket) = output.admit(&batch).await.map_err(cause_of)?;
            group.push(Piece { batch, rows: None, _ticket: ticket });
            rows -= count;
        }
        Ok(())
    }
}
