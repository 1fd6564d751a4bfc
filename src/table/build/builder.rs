//! A table on its way to the device: groups of batches arrive in any order, and are joined at the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{mem, slice};

use arrow::array::Array;
use arrow::datatypes::Schema;
use arrow::row::RowConverter;
use parking_lot::Mutex;

use super::assemble::assemble;
use super::dictionary::DictionaryEncoder;
use super::piece::{LeafArray, Piece, PiecePlan};
use super::placement::Placement;
use crate::algorithm::MAX_ROWS;
use crate::device::{DeviceBuffer, Stager, Stream, Workspace};
use crate::table::column::DeviceColumn;
use crate::table::device_table::{DeviceDictionary, DeviceTable, HostColumn};
use crate::table::error::{TableError, TableResult};
use crate::table::key::{SortKey, row_converter};
use crate::table::layout::{Columns, Conversion, Layout, Leaf};
use crate::table::order;

/// Where rows stand in the input. The table has its rows in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub source: usize,
    /// Any number that grows along the source.
    pub row: usize,
}

/// What one call of [`TableBuilder::append`] left behind.
struct Segment {
    position: Position,
    rows: usize,
    /// By leaf. `None` where the column had moved to the host.
    pieces: Vec<Option<Piece>>,
    /// For each batch, its rows and its arrays of the columns that have a [`Placement`].
    host_batches: Vec<(usize, Columns)>,
    /// Bitmaps, values and string headers, which are needed only until the table is assembled.
    _sections: DeviceBuffer,
    /// The bytes of strings, which stay where they are.
    heap: DeviceBuffer,
}

/// Carries out a leaf's [`Conversion`].
enum Converter {
    None,
    /// The builder is of the table of the dictionaries' values.
    Dictionary(DictionaryEncoder, Box<TableBuilder>),
    RowFormat(RowConverter),
}

impl Converter {
    fn new(workspace: &Arc<Workspace>, leaf: &Leaf) -> TableResult<Self> {
        Ok(match &leaf.conversion {
            Conversion::None => Self::None,
            Conversion::RowFormat(data_type, options) => Self::RowFormat(row_converter(data_type, *options)?),
            Conversion::Dictionary(values) => {
                let options = leaf.key_options.iter().copied().chain([leaf.ranked_by()]);
                let keys: Vec<_> = options.map(|options| SortKey::new(0, values.clone(), options)).collect();
                let builder = TableBuilder::new(Arc::clone(workspace), &Schema::empty(), &keys)?;
                Self::Dictionary(DictionaryEncoder::new(values), Box::new(builder))
            }
        })
    }
}

/// Builds a [`DeviceTable`] from batches that any number of threads append.
pub struct TableBuilder {
    workspace: Arc<Workspace>,
    layout: Layout,
    /// By leaf.
    converters: Vec<Converter>,
    /// By column, for the payload that is on the host or may move there.
    placements: BTreeMap<usize, Placement>,
    segments: Mutex<Vec<Segment>>,
}

impl TableBuilder {
    /// Field `i` of `payload` is column `i`, and can be gathered. `keys` may also name later columns.
    ///
    /// The table can be ordered by any of `keys`, and by any flat or dictionary column that is on the
    /// device, with any options.
    pub fn new(workspace: Arc<Workspace>, payload: &Schema, keys: &[SortKey]) -> TableResult<Self> {
        let layout = Layout::new(payload, keys);
        let converters =
            layout.leaves.iter().map(|leaf| Converter::new(&workspace, leaf)).collect::<TableResult<_>>()?;
        let fields = payload.fields().iter().enumerate();
        let placements = fields.filter_map(|(column, field)| Some((column, Placement::new(field.data_type())?)));
        Ok(Self { workspace, layout, converters, placements: placements.collect(), segments: Mutex::default() })
    }

    /// These columns of the payload do not go up, unless they are keys.
    pub fn keeping_on_host(mut self, columns: impl IntoIterator<Item = usize>) -> Self {
        self.placements.extend(columns.into_iter().map(|column| (column, Placement::on_host())));
        self
    }

    /// The columns whose arrays it holds on to, because they are on the host or may move there.
    pub fn kept_columns(&self) -> Vec<usize> {
        self.placements.keys().copied().collect()
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    /// Fails if one table cannot have so many rows.
    pub fn check_row_count(rows: usize) -> TableResult<()> {
        if rows > MAX_ROWS { Err(TableError::TooMuchAtOnce(format!("{MAX_ROWS} rows"))) } else { Ok(()) }
    }

    /// Sends consecutive batches to the device, and returns the bytes that it sent. Calls may come in any order.
    pub fn append(&self, stager: &mut Stager, position: Position, batches: &[Columns]) -> TableResult<usize> {
        batches.iter().try_for_each(|columns| self.layout.check_types(columns))?;
        let rows = batches.iter().map(|columns| columns[0].len()).sum();
        if rows == 0 {
            return Ok(0);
        }

        let mut is_on_host = vec![false; batches[0].len()];
        for (&column, placement) in &self.placements {
            is_on_host[column] = placement.observe(batches.iter().map(|columns| &columns[column]));
        }
        let (mut plans, mut sent) = (Vec::new(), 0);
        for (leaf, converter) in self.layout.leaves.iter().zip(&self.converters) {
            let goes_up = leaf.is_key() || !is_on_host[leaf.source.column];
            let arrays = goes_up.then(|| convert(leaf, converter, batches, stager, &mut sent)).transpose()?;
            plans.push(arrays.map(|arrays| PiecePlan::new(leaf.storage()?, arrays)).transpose()?);
        }

        let heap = self.workspace.allocate(plans.iter().flatten().map(PiecePlan::heap_bytes).sum())?;
        let sections = self.workspace.allocate(plans.iter().flatten().map(PiecePlan::section_bytes).sum())?;
        let mut writer = stager.writer(&heap);
        plans.iter_mut().flatten().try_for_each(|plan| plan.write_heap(&mut writer))?;
        sent += writer.finish()?;
        let mut writer = stager.writer(&sections);
        let pieces = plans.iter().map(|plan| plan.as_ref().map(|plan| plan.write_sections(&mut writer)).transpose());
        let pieces = pieces.collect::<TableResult<_>>()?;
        sent += writer.finish()?;

        let host_arrays = |batch: &Columns| {
            (batch[0].len(), self.placements.keys().map(|&column| Arc::clone(&batch[column])).collect())
        };
        let host_batches =
            if self.placements.is_empty() { Vec::new() } else { batches.iter().map(host_arrays).collect() };
        self.segments.lock().push(Segment { position, rows, pieces, host_batches, _sections: sections, heap });
        Ok(sent)
    }

    /// Joins what was appended. Call it once, with at least one row, after every [`Stager`] was flushed.
    ///
    /// # Panics
    /// If `stream` is of another workspace.
    pub fn finish(&self, stream: &Stream) -> TableResult<Arc<DeviceTable>> {
        assert!(Arc::ptr_eq(stream.workspace(), &self.workspace), "only the builder's streams keep its pieces alive");
        let mut segments = mem::take(&mut *self.segments.lock());
        segments.sort_unstable_by_key(|segment| segment.position);
        let rows = segments.iter().map(|segment| segment.rows).sum();
        Self::check_row_count(rows)?;
        let (host_columns, host_starts) = self.host_columns(&mut segments);

        let (mut leaves, mut dictionaries) = (BTreeMap::new(), BTreeMap::new());
        for (index, leaf) in self.layout.leaves.iter().enumerate() {
            let pieces = segments.iter().map(|segment| Some((segment.pieces[index].as_ref()?, segment.rows)));
            let is_needed = leaf.is_key() || !host_columns.contains_key(&leaf.source.column);
            let Some(pieces) = pieces.collect::<Option<Vec<_>>>().filter(|_| is_needed) else { continue };
            let mut column = assemble(stream, leaf.data_type.clone(), leaf.storage()?, &pieces)?;
            if let Converter::Dictionary(encoder, values) = &self.converters[index] {
                dictionaries.insert(index, Arc::new(rank_ids(stream, leaf, encoder, values, &mut column, rows)?));
            }
            leaves.insert(index, Arc::new(column));
        }

        let heaps = segments.into_iter().map(|segment| segment.heap).collect();
        // Other streams may now read the table, and the sections' memory is free for them.
        stream.synchronize()?;
        let layout = self.layout.clone();
        Ok(Arc::new(DeviceTable {
            rows,
            layout,
            leaves,
            dictionaries,
            host_columns,
            host_starts,
            heaps,
            lenders: Vec::new(),
        }))
    }

    /// The columns that stay on the host, and the bounds of their arrays.
    fn host_columns(&self, segments: &mut [Segment]) -> (BTreeMap<usize, HostColumn>, Arc<[usize]>) {
        // The arrays are moved, since counting a reference to each of thousands would miss the cache.
        let mut by_column = vec![Vec::new(); self.placements.len()];
        let mut starts = vec![0];
        for (rows, arrays) in segments.iter_mut().flat_map(|segment| mem::take(&mut segment.host_batches)) {
            starts.push(starts[starts.len() - 1] + rows);
            by_column.iter_mut().zip(arrays).for_each(|(column, array)| column.push(array));
        }
        let mut view_bytes = BTreeMap::<usize, usize>::new();
        for (leaf, piece) in segments.iter().flat_map(|segment| self.layout.leaves.iter().zip(&segment.pieces)) {
            *view_bytes.entry(leaf.source.column).or_default() += piece.as_ref().map_or(0, |piece| piece.view_bytes);
        }
        let columns = self.placements.iter().zip(by_column).filter_map(|((column, placement), arrays)| {
            let size = placement.conclude(view_bytes.get(column).copied().unwrap_or(0))?;
            Some((*column, HostColumn { arrays: arrays.into(), size, sources: None }))
        });
        (columns.collect(), starts.into())
    }
}

/// Each batch's rows of `leaf`. The values of new dictionaries go up at once, and are added to `sent`.
fn convert(
    leaf: &Leaf,
    converter: &Converter,
    batches: &[Columns],
    stager: &mut Stager,
    sent: &mut usize,
) -> TableResult<Vec<LeafArray>> {
    let arrays = batches.iter().map(|columns| leaf.source.find(columns));
    match converter {
        Converter::None => Ok(arrays.map(|(array, nulls)| LeafArray { data: array.to_data(), nulls }).collect()),
        Converter::Dictionary(encoder, values) => {
            let encoded = encoder.encode(arrays.collect())?;
            TableBuilder::check_row_count(encoded.id_count)?;
            *sent += values.append(stager, Position { source: 0, row: encoded.first_new_id }, &encoded.new_values)?;
            Ok(encoded.ids)
        }
        Converter::RowFormat(converter) => arrays
            .map(|(array, _)| {
                let rows = converter.convert_columns(slice::from_ref(array))?;
                Ok(LeafArray { data: rows.try_into_binary()?.into_data(), nulls: None })
            })
            .collect(),
    }
}

/// Sorts a dictionary's values, and replaces each id in `column` by the rank of its value.
fn rank_ids(
    stream: &Stream,
    leaf: &Leaf,
    encoder: &DictionaryEncoder,
    values: &TableBuilder,
    column: &mut DeviceColumn,
    rows: usize,
) -> TableResult<DeviceDictionary> {
    let (table, ranked_by) = (values.finish(stream)?, leaf.ranked_by());
    let ranks = order::rank_values(stream, &table, ranked_by)?;
    // SAFETY: the column has an id for each row, and each id is a row of the table of values.
    column.values = unsafe { order::look_up(stream, &ranks.of_rows, &column.values, rows) }?;
    Ok(DeviceDictionary {
        values: encoder.values(),
        table,
        ranked_by,
        examples: ranks.examples,
        distinct: ranks.distinct,
    })
}
