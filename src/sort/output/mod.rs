//! From the order on the device to record batches on the host.
//!
//! The output is cut into chunks of a few batches. Each is gathered into a scratch buffer, comes
//! down in one copy, and becomes arrays in place. Chunks are independent, so several threads
//! overlap one's gather with another's download and a third's work on the host.

mod arrays;
mod batching;
mod chunk;
mod dictionary;
mod host;
mod strings;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use parking_lot::Mutex;

use self::arrays::Downloaded;
use self::batching::Batching;
pub use self::batching::CHUNK_BYTES;
use self::chunk::{ChunkLayout, OutputColumn};
use self::dictionary::DictionaryBuilder;
pub use self::host::HostColumns;
use self::host::{HostGather, HostRows};
use super::input::{DeviceTable, Shape};
use super::{Delivery, DeviceSort, SortResult};
use crate::device::{DeviceBuffer, DeviceError, Stream, Workspace};

/// Two would overlap a gather with a download. Four keep the link busy when a thread is late.
const LANES: usize = 4;

/// A stream, and the scratch buffer that it gathers into.
struct Lane {
    stream: Stream,
    scratch: DeviceBuffer,
}

/// A finished sort, whose rows are fetched chunk by chunk. It allocates no more device memory.
pub struct SortedRows {
    workspace: Arc<Workspace>,
    schema: SchemaRef,
    shapes: Vec<Shape>,
    /// By leaf.
    columns: BTreeMap<usize, OutputColumn>,
    dictionaries: BTreeMap<usize, DictionaryBuilder>,
    host: HostGather,
    table: DeviceTable,
    order: DeviceBuffer,
    batching: Batching,
    share_chunks: bool,
    lanes: Vec<Mutex<Lane>>,
}

/// Consecutive batches of the output.
pub struct Chunk {
    pub batches: Vec<RecordBatch>,
    pub downloaded_bytes: usize,
}

/// The gathered leaves of one batch, by leaf.
type Leaves = BTreeMap<usize, ArrayRef>;

impl SortedRows {
    pub(super) fn new(
        stream: Stream,
        sort: &DeviceSort,
        mut table: DeviceTable,
        order: DeviceBuffer,
        rows: usize,
        delivery: Delivery,
    ) -> SortResult<Self> {
        let mut leaves = Vec::new();
        sort.shapes.iter().for_each(|shape| shape.visit_leaves(&mut |leaf| leaves.push(leaf)));
        let (mut columns, mut dictionaries) = (BTreeMap::new(), BTreeMap::new());
        for leaf in leaves {
            columns.insert(leaf, OutputColumn::new(&stream, &table.columns[leaf], &order, rows)?);
            if let Some((values, ranks)) = table.dictionaries[leaf].take() {
                let examples = stream.read_many(ranks.examples.ptr(), ranks.distinct)?;
                dictionaries.insert(leaf, DictionaryBuilder::new(values, examples));
            }
        }

        let host = sort.host_columns.finish();
        let batching = Batching::new(&stream, &columns, host.bytes_per_row(), rows, delivery)?;
        let layouts = batching.chunks.iter().map(|batches| ChunkLayout::new(&columns, &batching, batches.clone()));
        let scratch_bytes = layouts.map(|layout| layout.bytes).max().unwrap_or(0);
        stream.synchronize()?;
        let lanes = open_lanes(stream, scratch_bytes, LANES.min(batching.chunks.len()))?;

        Ok(Self {
            workspace: Arc::clone(&sort.workspace),
            schema: Arc::clone(&sort.schema),
            shapes: sort.shapes.clone(),
            columns,
            dictionaries,
            host,
            table,
            order,
            batching,
            share_chunks: delivery.share_chunks,
            lanes,
        })
    }

    pub fn chunk_count(&self) -> usize {
        self.batching.chunks.len()
    }

    pub fn chunk(&self, index: usize) -> SortResult<Chunk> {
        let batches = self.batching.chunks[index].clone();
        let layout = ChunkLayout::new(&self.columns, &self.batching, batches.clone());
        let order = self.order.element::<u32>(layout.rows.start);
        let host_rows = if self.host.is_empty() { 0 } else { layout.rows.len() };
        let mut memory = self.workspace.allocate_host(layout.bytes)?;

        let lane = self.lanes[index % self.lanes.len()].lock();
        let queued = layout.gather(&lane.stream, &self.table, order, lane.scratch.ptr());
        // Also after an error, so that whoever drops the lane has nothing to wait for.
        lane.stream.download(lane.scratch.ptr(), &mut memory).and(queued)?;
        let host_order: Vec<u32> = match host_rows {
            0 => Vec::new(),
            rows => lane.stream.read_many(order, rows)?,
        };
        drop(lane);

        let memory = if self.share_chunks { self.workspace.make_lendable(memory)? } else { memory };
        let downloaded = Downloaded::new(memory, self.share_chunks);
        let mut chunk = Chunk { batches: Vec::new(), downloaded_bytes: layout.bytes + size_of_val(&host_order[..]) };
        for batch in batches {
            let rows = layout.rows_of(batch);
            let leaves = layout.leaves(&self.table, &downloaded, batch);
            let host_order = host_order.get(rows.clone()).unwrap_or_default();
            self.emit(&leaves, host_order, 0..rows.len(), &mut chunk.batches)?;
        }
        Ok(chunk)
    }

    /// Builds `rows` of a batch, in halves where a list's offsets or a dictionary's keys would overflow.
    fn emit(
        &self,
        leaves: &Leaves,
        host_order: &[u32],
        rows: Range<usize>,
        out: &mut Vec<RecordBatch>,
    ) -> SortResult<()> {
        let host_rows = self.host.locate(host_order.get(rows.clone()).unwrap_or_default());
        let columns = self.shapes.iter().map(|shape| self.build(shape, leaves, &host_rows, &rows));
        match columns.collect() {
            Ok(columns) => {
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                out.push(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?);
                Ok(())
            }
            Err(error) if rows.len() > 1 && is_overflow(&error) => {
                let middle = rows.start.midpoint(rows.end);
                self.emit(leaves, host_order, rows.start..middle, out)?;
                self.emit(leaves, host_order, middle..rows.end, out)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn build(
        &self,
        shape: &Shape,
        leaves: &Leaves,
        host_rows: &HostRows,
        rows: &Range<usize>,
    ) -> Result<ArrayRef, ArrowError> {
        let leaf = |index: &usize| match &leaves[index] {
            whole if whole.len() == rows.len() => Arc::clone(whole),
            whole => whole.slice(rows.start, rows.len()),
        };
        match shape {
            Shape::Leaf(index) => Ok(leaf(index)),
            Shape::Struct { fields, validity, children } => {
                let children = children.iter().map(|child| self.build(child, leaves, host_rows, rows));
                let (children, nulls) = (children.collect::<Result<_, _>>()?, leaf(validity).nulls().cloned());
                Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, rows.len())?))
            }
            Shape::Dictionary { ranks, key_type } => {
                self.dictionaries[ranks].build(leaf(ranks).as_primitive(), key_type)
            }
            Shape::Host(column) => self.host.gather(*column, host_rows),
        }
    }
}

fn is_overflow(error: &ArrowError) -> bool {
    use ArrowError::*;
    matches!(error, OffsetOverflowError(_) | DictionaryKeyOverflowError | RunEndIndexOverflowError)
}

/// One lane is needed, and the others are only faster.
fn open_lanes(first: Stream, scratch_bytes: usize, wanted: usize) -> SortResult<Vec<Mutex<Lane>>> {
    let workspace = Arc::clone(first.workspace());
    let mut lanes = vec![Mutex::new(Lane { scratch: first.allocate::<u8>(scratch_bytes)?, stream: first })];
    while lanes.len() < wanted {
        match workspace.allocate(scratch_bytes) {
            Ok(scratch) => lanes.push(Mutex::new(Lane { stream: Stream::new(&workspace)?, scratch })),
            Err(DeviceError::OutOfMemory(_)) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(lanes)
}
