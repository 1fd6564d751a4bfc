//! A table on its way to the device: groups of batches arrive in any order, and are joined at the end.

use std::mem;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use parking_lot::Mutex;

use super::assemble::assemble;
use super::dictionary::{Dictionary, DictionaryValues};
use super::lowering::{Conversion, Key, Lowering, Shape};
use super::piece::{Piece, PiecePlan};
use crate::algorithm::{GatherColumn, MAX_ROWS, Ranks, gather};
use crate::device::{DeviceBuffer, DeviceResult, Stager, Stream, Workspace};
use crate::sort::column::DeviceColumn;
use crate::sort::{Columns, SortError, SortKey, SortResult, order};

/// Where rows stand in the input. Rows that tie come out in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub source: usize,
    /// Any number that grows along the source.
    pub row: usize,
}

pub(super) fn check_row_count(rows: usize) -> SortResult<()> {
    if rows > MAX_ROWS {
        return Err(SortError::TooMuchAtOnce(format!("{MAX_ROWS} rows")));
    }
    Ok(())
}

/// What one call of [`Table::upload`] left on the device.
struct Upload {
    position: Position,
    rows: usize,
    /// One a leaf.
    pieces: Vec<Piece>,
    /// Bitmaps, values and string headers, which are needed only until the table is assembled.
    _sections: DeviceBuffer,
    /// The bytes of strings, which stay where they are.
    heap: DeviceBuffer,
}

pub struct Table {
    lowering: Lowering,
    uploads: Mutex<Vec<Upload>>,
}

/// A table whose leaves are each one array on the device.
pub struct DeviceTable {
    pub rows: usize,
    pub columns: Vec<DeviceColumn>,
    pub keys: Vec<Key>,
    /// For each column that holds ranks, what they stand for.
    pub dictionaries: Vec<Option<(DictionaryValues, Ranks)>>,
    /// What the columns' strings point into.
    _heaps: Vec<DeviceBuffer>,
}

impl Table {
    pub fn with_keys(keys: &[SortKey]) -> SortResult<Self> {
        let mut lowering = Lowering::default();
        keys.iter().try_for_each(|key| lowering.add_key(key))?;
        Ok(Self { lowering, uploads: Mutex::default() })
    }

    /// `None` if the column must stay on the host.
    pub fn add_payload(&mut self, column: usize, data_type: &DataType) -> SortResult<Option<Shape>> {
        self.lowering.add_payload(column, data_type)
    }

    /// Returns the bytes sent.
    pub fn upload(
        &self,
        workspace: &Arc<Workspace>,
        stager: &mut Stager,
        position: Position,
        batches: &[Columns],
    ) -> SortResult<usize> {
        batches.iter().try_for_each(|columns| self.lowering.check_types(columns))?;
        let rows = batches.iter().map(|columns| columns[0].len()).sum();
        if rows == 0 {
            return Ok(0);
        }

        let mut sent = 0;
        let mut plans = Vec::new();
        for leaf in &self.lowering.leaves {
            let arrays = leaf.extract(batches, |dictionary: &Dictionary, row, values| {
                sent += dictionary.table.upload(workspace, stager, Position { source: 0, row }, values)?;
                Ok(())
            })?;
            plans.push(PiecePlan::new(leaf.storage, arrays)?);
        }

        let heap = workspace.allocate(plans.iter().map(PiecePlan::heap_bytes).sum())?;
        let sections = workspace.allocate(plans.iter().map(PiecePlan::section_bytes).sum())?;
        let mut writer = stager.writer(&heap);
        let heaps = plans.iter().map(|plan| plan.write_heap(&mut writer)).collect::<Result<Vec<_>, _>>()?;
        sent += writer.finish()?;
        let mut writer = stager.writer(&sections);
        let pieces = plans.iter().zip(heaps).map(|(plan, heap)| plan.write_sections(&mut writer, heap));
        let pieces = pieces.collect::<SortResult<_>>()?;
        sent += writer.finish()?;

        self.uploads.lock().push(Upload { position, rows, pieces, _sections: sections, heap });
        Ok(sent)
    }

    /// Joins the uploads in the order of their positions. At least one must have had rows.
    pub fn assemble(&self, stream: &Stream) -> SortResult<DeviceTable> {
        let mut uploads = mem::take(&mut *self.uploads.lock());
        uploads.sort_unstable_by_key(|upload| upload.position);
        let rows = uploads.iter().map(|upload| upload.rows).sum();
        check_row_count(rows)?;

        let (mut columns, mut dictionaries) = (Vec::new(), Vec::new());
        for (index, leaf) in self.lowering.leaves.iter().enumerate() {
            let pieces: Vec<_> = uploads.iter().map(|upload| (&upload.pieces[index], upload.rows)).collect();
            let mut column = assemble(stream, leaf, &pieces)?;
            dictionaries.push(match &leaf.conversion {
                Conversion::Dictionary(dictionary) => {
                    let ranks = order::rank(stream, &dictionary.table.assemble(stream)?)?;
                    column.values = look_up(stream, &ranks.of_rows, &column.values, rows)?;
                    Some((dictionary.values(), ranks))
                }
                _ => None,
            });
            columns.push(column);
        }

        let heaps = uploads.into_iter().map(|upload| upload.heap).collect();
        // Frees the sections for the sort to use.
        stream.synchronize()?;
        Ok(DeviceTable { rows, columns, keys: self.lowering.keys.clone(), dictionaries, _heaps: heaps })
    }
}

fn look_up(stream: &Stream, ranks: &DeviceBuffer, ids: &DeviceBuffer, rows: usize) -> DeviceResult<DeviceBuffer> {
    let out = stream.allocate::<u32>(rows)?;
    gather(stream, &[GatherColumn::fixed(ranks.ptr(), out.ptr(), size_of::<u32>())], ids.ptr(), rows)?;
    Ok(out)
}
