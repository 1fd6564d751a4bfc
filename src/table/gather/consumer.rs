//! The consumer of an order that returns its rows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::datatypes::{SchemaRef, UInt32Type};
use arrow::error::ArrowError;
use parking_lot::Mutex;

use super::arrays::Downloaded;
use super::batching::{Batching, OutputOptions};
use super::chunk::{ChunkLayout, Leaves};
use super::column::OutputColumn;
use super::dictionary::DictionaryBuilder;
use super::host::{HostGather, HostRows, is_overflow, stretch};
use crate::device::{DeviceBuffer, DeviceError, Stream, Workspace};
use crate::table::device_table::{DeviceTable, HostColumn};
use crate::table::error::TableResult;
use crate::table::layout::Shape;
use crate::table::order::RowOrder;

/// Two would overlap a gather with a download. Four keep the link busy when a thread is late.
const LANES: usize = 4;

/// A stream, and the scratch buffer that it gathers into.
struct Lane {
    stream: Stream,
    scratch: DeviceBuffer,
}

/// Where an output column comes from.
enum Origin {
    Placeholder,
    Device(Shape),
    Host(HostGather),
    /// A host column of rows that have not moved. Its arrays are returned as they came in.
    Unmoved,
}

/// The rows of an order, to be fetched chunk by chunk. Once it exists, it allocates no more device memory.
pub struct Gather {
    workspace: Arc<Workspace>,
    order: Arc<RowOrder>,
    schema: SchemaRef,
    /// By field of the schema.
    origins: Vec<Origin>,
    /// By leaf.
    columns: BTreeMap<usize, OutputColumn>,
    dictionaries: BTreeMap<usize, DictionaryBuilder>,
    largest_chunk_bytes: usize,
    batching: Batching,
    share_chunks: bool,
    lanes: Vec<Mutex<Lane>>,
}

/// What has come down for one batch.
struct Fetched<'a> {
    leaves: Leaves,
    /// Empty unless a host column needs it.
    host_order: &'a [u32],
    /// The place of its first row in the output.
    slot: usize,
}

/// Consecutive batches of the output.
pub struct Chunk {
    pub batches: Vec<RecordBatch>,
    pub downloaded_bytes: usize,
}

impl Gather {
    /// Field `i` of `schema` is column `i` of the table, or a placeholder. `order` was made on `stream`, or is complete.
    pub fn new(stream: Stream, order: Arc<RowOrder>, schema: SchemaRef, options: OutputOptions) -> TableResult<Self> {
        stream.keep_alive(&order);
        let table = order.table();
        let origins = (0..schema.fields().len()).map(|column| Origin::of(&order, &schema, column));
        let origins = origins.collect::<Result<Vec<_>, _>>()?;
        let mut columns = BTreeMap::new();
        let mut dictionaries = BTreeMap::new();
        let mut host_bytes_per_row = 0;
        for origin in &origins {
            let leaves = match origin {
                Origin::Placeholder | Origin::Unmoved => Vec::new(),
                Origin::Device(shape) => shape.leaves(),
                Origin::Host(host) => {
                    host_bytes_per_row += host.bytes_per_row;
                    Vec::from_iter(host.sources)
                }
            };
            for leaf in leaves {
                columns.insert(leaf, OutputColumn::new(&stream, &order, leaf)?);
                if let Some(dictionary) = table.dictionaries.get(&leaf) {
                    let examples = stream.read_many(dictionary.examples.ptr(), dictionary.distinct)?;
                    dictionaries.insert(leaf, DictionaryBuilder::new(dictionary.values.clone(), examples));
                }
            }
        }

        let any_unmoved = origins.iter().any(|origin| matches!(origin, Origin::Unmoved));
        let cuts = if any_unmoved { &table.host_starts[..] } else { &[0, order.rows()] };
        let batching = Batching::new(&stream, &columns, host_bytes_per_row, cuts, options)?;
        let layouts = batching.chunks.iter().map(|batches| ChunkLayout::new(&columns, &batching, batches.clone()));
        let scratch_bytes = layouts.map(|layout| layout.bytes).max().unwrap_or(0);
        let most_rows = batching.chunks.iter().map(|batches| batching.rows(batches.clone()).len()).max().unwrap_or(0);
        stream.synchronize()?;
        Ok(Self {
            workspace: Arc::clone(stream.workspace()),
            lanes: open_lanes(stream, &order, scratch_bytes, LANES.min(batching.chunks.len()))?,
            order,
            schema,
            origins,
            columns,
            dictionaries,
            largest_chunk_bytes: scratch_bytes + most_rows * host_bytes_per_row,
            batching,
            share_chunks: options.share_chunks,
        })
    }

    pub fn table(&self) -> &DeviceTable {
        self.order.table()
    }

    pub fn chunk_count(&self) -> usize {
        self.batching.chunks.len()
    }

    /// The host memory that the largest chunk takes. Host columns count by their average.
    pub fn largest_chunk_bytes(&self) -> usize {
        self.largest_chunk_bytes
    }

    pub fn chunk(&self, index: usize) -> TableResult<Chunk> {
        let batches = self.batching.chunks[index].clone();
        let layout = ChunkLayout::new(&self.columns, &self.batching, batches.clone());
        let indices = self.order.indices().element::<u32>(layout.rows.start);
        let mut memory = self.workspace.allocate_host(layout.bytes)?;

        let lane = self.lanes[index % self.lanes.len()].lock();
        // SAFETY: the layout is of this order's columns, the lane keeps the order alive, and its scratch
        // buffer is as large as the largest layout.
        let queued = unsafe { layout.gather(&lane.stream, self.table(), indices, lane.scratch.ptr()) };
        // The download also waits after an error, so that whoever drops the lane has nothing to wait for.
        lane.stream.download(lane.scratch.ptr(), &mut memory).and(queued)?;
        let host_order: Vec<u32> =
            match self.origins.iter().any(|origin| matches!(origin, Origin::Host(HostGather { sources: None, .. }))) {
                false => Vec::new(),
                true => lane.stream.read_many(indices, layout.rows.len())?,
            };
        drop(lane);

        let memory = if self.share_chunks { self.workspace.unpin_if_scarce(memory)? } else { memory };
        let downloaded = Downloaded::new(memory, self.share_chunks);
        let mut chunk = Chunk { batches: Vec::new(), downloaded_bytes: layout.bytes + size_of_val(&host_order[..]) };
        for batch in batches {
            let rows = layout.rows_of(batch);
            let leaves = layout.leaves(self.table(), &downloaded, batch);
            let host_order = host_order.get(rows.clone()).unwrap_or_default();
            let slot = layout.rows.start + rows.start;
            self.emit(&Fetched { leaves, host_order, slot }, 0..rows.len(), &mut chunk.batches)?;
        }
        Ok(chunk)
    }

    /// Builds `rows` of a batch, in halves where offsets or a dictionary's keys would overflow.
    fn emit(&self, batch: &Fetched, rows: Range<usize>, out: &mut Vec<RecordBatch>) -> TableResult<()> {
        let starts = &self.table().host_starts;
        let arrays = |column| &self.table().host_columns[&column].arrays;
        let host_rows = HostRows::locate(starts, batch.host_order.get(rows.clone()).unwrap_or_default());
        let columns = self.origins.iter().enumerate().map(|(column, origin)| match origin {
            Origin::Placeholder => Ok(Arc::new(NullArray::new(rows.len())) as ArrayRef),
            Origin::Device(shape) => self.build(shape, &batch.leaves, &rows),
            Origin::Host(HostGather { sources: None, views, .. }) => host_rows.gather(arrays(column), *views),
            Origin::Host(HostGather { sources: Some(leaf), views, starts, .. }) => {
                let sources = &batch.leaves[leaf].as_primitive::<UInt32Type>().values()[rows.clone()];
                HostRows::locate(starts, sources).gather(arrays(column), *views)
            }
            Origin::Unmoved => Ok(stretch(starts, arrays(column), batch.slot + rows.start, rows.len())),
        });
        match columns.collect() {
            Ok(columns) => {
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                out.push(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?);
                Ok(())
            }
            Err(error) if rows.len() > 1 && is_overflow(&error) => {
                let middle = rows.start.midpoint(rows.end);
                self.emit(batch, rows.start..middle, out)?;
                self.emit(batch, middle..rows.end, out)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn build(&self, shape: &Shape, leaves: &Leaves, rows: &Range<usize>) -> Result<ArrayRef, ArrowError> {
        let leaf = |index: &usize| match &leaves[index] {
            whole if whole.len() == rows.len() => Arc::clone(whole),
            whole => whole.slice(rows.start, rows.len()),
        };
        match shape {
            Shape::Leaf(index) => Ok(leaf(index)),
            Shape::Struct { fields, validity, children } => {
                let children = children.iter().map(|child| self.build(child, leaves, rows));
                let children = children.collect::<Result<_, _>>()?;
                let nulls = leaf(validity).nulls().cloned();
                Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, rows.len())?))
            }
            Shape::Dictionary { ranks, key_type } => {
                self.dictionaries[ranks].build(leaf(ranks).as_primitive(), key_type)
            }
        }
    }
}

impl Origin {
    fn of(order: &RowOrder, schema: &SchemaRef, column: usize) -> Result<Self, ArrowError> {
        let table = order.table();
        let data_type = schema.field(column).data_type();
        match (table.host_columns.get(&column), table.layout.shapes.get(&column)) {
            _ if data_type.is_null() => Ok(Self::Placeholder),
            (Some(HostColumn { sources: None, .. }), _) if order.is_unsorted() => Ok(Self::Unmoved),
            (Some(host), _) => Ok(Self::Host(HostGather::plan(host, order.rows()))),
            (None, Some(shape)) => Ok(Self::Device(shape.clone())),
            (None, None) => Err(ArrowError::InvalidArgumentError(format!("column {column} was not uploaded"))),
        }
    }
}

/// Only the first lane is needed, so a lack of memory for the others is no error.
fn open_lanes(
    first: Stream,
    order: &Arc<RowOrder>,
    scratch_bytes: usize,
    wanted: usize,
) -> TableResult<Vec<Mutex<Lane>>> {
    let workspace = Arc::clone(first.workspace());
    let mut lanes = vec![Mutex::new(Lane { scratch: first.allocate::<u8>(scratch_bytes)?, stream: first })];
    while lanes.len() < wanted {
        let scratch = match workspace.allocate(scratch_bytes) {
            Err(DeviceError::OutOfMemory(_)) => break,
            scratch => scratch?,
        };
        let stream = Stream::new(&workspace)?;
        stream.keep_alive(order);
        lanes.push(Mutex::new(Lane { stream, scratch }));
    }
    Ok(lanes)
}
