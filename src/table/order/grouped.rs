//! An order in which the rows of each group stand together. Windows and aggregates begin with one.

use std::rc::Rc;

use arrow::datatypes::DataType;

use super::row_order::RowOrder;
use crate::algorithm::{BitIndex, GatherColumn, RawBitIndex, gather};
use crate::device::{DevicePtr, Stream};
use crate::table::column::DeviceColumn;
use crate::table::device_table::DeviceTable;
use crate::table::error::TableResult;
use crate::table::key::SortKey;

/// All rows of a table in the order of (group keys, further keys). An operator uses it in three steps:
///
/// 1. It sorts the table, and wraps that order.
/// 2. It asks for the slots where [groups](Self::groups) and [peers](Self::peers) start. Each is found once.
/// 3. Its kernels scan and search the slots between those boundaries, and fill a [new column](Self::new_column).
///
/// Invariant: `order` has every row of its table, which `stream` keeps alive. Launches rely on that.
pub struct GroupedOrder<'a> {
    pub stream: &'a Stream,
    pub order: RowOrder,
    /// The boundaries found so far, each with the keys that change there.
    boundaries: Vec<(Vec<SortKey>, Rc<BitIndex>)>,
}

/// The slots that a function takes into account, such as those with a value in some column. `None` stands for all.
pub struct ValidSlots(pub Option<BitIndex>);

impl ValidSlots {
    pub fn raw(&self) -> RawBitIndex {
        self.0.as_ref().map(BitIndex::raw).unwrap_or_default()
    }
}

impl<'a> GroupedOrder<'a> {
    pub fn new(stream: &'a Stream, order: RowOrder) -> Self {
        stream.keep_alive(order.table());
        Self { stream, order, boundaries: Vec::new() }
    }

    pub fn table(&self) -> &DeviceTable {
        self.order.table()
    }

    pub fn rows(&self) -> usize {
        self.order.rows()
    }

    pub fn indices(&self) -> DevicePtr {
        self.order.indices().ptr()
    }

    /// The slots that start a group.
    pub fn groups(&mut self, group_keys: &[SortKey]) -> TableResult<RawBitIndex> {
        Ok(self.boundaries(group_keys, &[])?.raw())
    }

    /// The slots that start a run of peers: rows of one group whose `order_keys` are equal too.
    pub fn peers(&mut self, group_keys: &[SortKey], order_keys: &[SortKey]) -> TableResult<RawBitIndex> {
        Ok(self.boundaries(group_keys, order_keys)?.raw())
    }

    /// Either of the two, with their number and their positions.
    pub fn boundaries(&mut self, outer: &[SortKey], inner: &[SortKey]) -> TableResult<Rc<BitIndex>> {
        let keys = [outer, inner].concat();
        if let Some((_, known)) = self.boundaries.iter().find(|(known, _)| *known == keys) {
            return Ok(Rc::clone(known));
        }
        let found = Rc::new(if inner.is_empty() {
            self.order.boundaries(self.stream, outer, None)?
        } else {
            let groups = self.boundaries(outer, &[])?;
            self.order.boundaries(self.stream, inner, Some(&groups))?
        });
        self.boundaries.push((keys, Rc::clone(&found)));
        Ok(found)
    }

    /// All slots if there is no `column`.
    pub fn valid_slots(&self, column: Option<usize>) -> TableResult<ValidSlots> {
        let column = column.map(|column| self.table().flat_column(column)).transpose()?;
        let Some(validity) = column.and_then(|column| column.validity.as_ref()) else { return Ok(ValidSlots(None)) };
        let stream = self.stream;
        let rows = self.rows();
        // SAFETY: the validity has a bit for each row, and the gather writes whole words, one bit for each slot.
        let index = unsafe {
            let write = |bits| gather(stream, &[GatherColumn::bits(validity.ptr(), bits)], self.indices(), rows);
            BitIndex::new(stream, rows, false, write)
        };
        Ok(ValidSlots(Some(index?)))
    }

    /// A result for each row, as [`DeviceColumn::undefined`].
    pub fn new_column(&self, data_type: &DataType, nullable: bool) -> TableResult<DeviceColumn> {
        DeviceColumn::undefined(self.stream, data_type, self.rows(), nullable)
    }
}
