//! Finds the values of one column chunk in a table.

use std::ops::Range;

use crate::algorithm::{BitIndex, GatherColumn, gather};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Stream};
use crate::table::column::DeviceColumn;
use crate::table::device_table::{DeviceDictionary, DeviceTable};
use crate::table::layout::Shape;
use crate::table::order::{RowOrder, look_up};

/// A column that is flat, or a dictionary of flat values.
pub struct Source<'a> {
    pub values: &'a DeviceColumn,
    /// With the rank of each row.
    dictionary: Option<(&'a DeviceDictionary, &'a DeviceColumn)>,
}

/// The rows of a chunk that are not null.
pub struct Defined {
    /// Absent if that is all of them.
    pub rows: Option<BitIndex>,
    /// Invariant: `count` u32 indices into [`Source::values`].
    pub indices: DeviceBuffer,
    pub count: usize,
}

impl<'a> Source<'a> {
    /// `None` if the column is nested, or has stayed on the host.
    pub fn of(table: &'a DeviceTable, column: usize) -> Option<Self> {
        match table.layout.shapes.get(&column).filter(|_| !table.host_columns.contains_key(&column))? {
            Shape::Leaf(leaf) => Some(Self { values: table.leaves.get(leaf)?, dictionary: None }),
            Shape::Dictionary { ranks, .. } => {
                let dictionary = table.dictionaries.get(ranks)?;
                let values = dictionary.table.flat_column(0).ok()?;
                Some(Self { values, dictionary: Some((dictionary, table.leaves.get(ranks)?)) })
            }
            Shape::Struct { .. } => None,
        }
    }

    /// # Safety
    /// `order` is of this source's table, `stream` keeps it alive, and `slots` are among its rows.
    pub unsafe fn defined(&self, stream: &Stream, order: &RowOrder, slots: &Range<usize>) -> DeviceResult<Defined> {
        let (count, mut indices) = (slots.len(), stream.allocate::<u32>(slots.len())?);
        stream.copy(order.indices().element::<u32>(slots.start), indices.ptr(), indices.bytes())?;
        if let Some((dictionary, ranks)) = self.dictionary {
            // SAFETY: each row has a rank, and each rank an example. That of a null key is a null value.
            indices = unsafe {
                look_up(stream, &dictionary.examples, &look_up(stream, &ranks.values, &indices, count)?, count)
            }?;
        }
        let Some(validity) = &self.values.validity else { return Ok(Defined { rows: None, indices, count }) };

        // SAFETY: the indices are of the values' rows, and the bitmap has a bit for each index.
        let gather_bits = |out: DevicePtr| unsafe {
            gather(stream, &[GatherColumn::bits(validity.ptr(), out)], indices.ptr(), count)
        };
        // SAFETY: a gather writes whole words, with zeros after the last bit.
        let rows = unsafe { BitIndex::new(stream, count, false, gather_bits) }?;
        // SAFETY: the positions are those of the indices.
        let indices = unsafe { look_up(stream, &indices, &rows.positions, rows.set_bits) }?;
        Ok(Defined { count: rows.set_bits, rows: Some(rows), indices })
    }
}
