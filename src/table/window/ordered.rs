//! One order of a table, with what the windows over it share.

use std::rc::Rc;

use arrow::datatypes::DataType;

use super::frames::find_frames;
use super::program::{Bound, Frame, Window};
use crate::algorithm::{BitIndex, GatherColumn, RawBitIndex, gather};
use crate::device::{DeviceBuffer, DevicePtr, Stream};
use crate::table::column::{DeviceColumn, Storage, bitmap_bytes, fixed_width};
use crate::table::device_table::DeviceTable;
use crate::table::error::TableResult;
use crate::table::key::SortKey;
use crate::table::order::RowOrder;

/// Invariant: `order` has every row of its table, which `stream` keeps alive. Launches rely on that.
pub struct OrderedRows<'a> {
    pub stream: &'a Stream,
    pub order: RowOrder,
    /// By the keys that change at them.
    boundaries: Vec<(Vec<SortKey>, Rc<BitIndex>)>,
    /// Those of the last window that had any. They take too much memory to keep more.
    frames: Option<([Vec<SortKey>; 2], Frame, DeviceBuffer)>,
}

/// The slots that have a value in some column.
pub struct ValidSlots(Option<BitIndex>);

impl ValidSlots {
    pub fn raw(&self) -> RawBitIndex {
        self.0.as_ref().map(BitIndex::raw).unwrap_or_default()
    }
}

impl<'a> OrderedRows<'a> {
    pub fn new(stream: &'a Stream, order: RowOrder) -> Self {
        stream.keep_alive(order.table());
        Self { stream, order, boundaries: Vec::new(), frames: None }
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

    pub fn partitions(&mut self, window: &Window) -> TableResult<RawBitIndex> {
        Ok(self.boundaries(&window.partition_by, &[])?.raw())
    }

    pub fn peers(&mut self, window: &Window) -> TableResult<RawBitIndex> {
        Ok(self.boundaries(&window.partition_by, &window.order_by)?.raw())
    }

    fn boundaries(&mut self, outer: &[SortKey], inner: &[SortKey]) -> TableResult<Rc<BitIndex>> {
        let keys = [outer, inner].concat();
        if let Some((_, known)) = self.boundaries.iter().find(|(known, _)| *known == keys) {
            return Ok(Rc::clone(known));
        }
        let within = (!inner.is_empty()).then(|| self.boundaries(outer, &[])).transpose()?;
        let unmarked = if within.is_some() { inner } else { outer };
        let found = Rc::new(self.order.boundaries(self.stream, unmarked, within.as_deref())?);
        self.boundaries.push((keys, Rc::clone(&found)));
        Ok(found)
    }

    /// A segment of slots for each slot. Queue the work that reads them before asking for others.
    pub fn frames(&mut self, window: &Window, frame: Frame) -> TableResult<DevicePtr> {
        let keys = [window.partition_by.clone(), window.order_by.clone()];
        if let Some((.., frames)) = self.frames.as_ref().filter(|known| known.0 == keys && known.1 == frame) {
            return Ok(frames.ptr());
        }
        self.frames = None;
        let needs_peers = [frame.start, frame.end].iter().any(|end| matches!(end, Bound::Groups(_) | Bound::Range(_)));
        let peers = if needs_peers { self.peers(window)? } else { RawBitIndex::default() };
        let partitions = self.partitions(window)?;
        // SAFETY: both indexes are of this order, and the peers are there if a bound needs them.
        let frames = unsafe { find_frames(self.stream, &self.order, partitions, peers, &window.order_by, frame) }?;
        Ok(self.frames.insert((keys, frame, frames)).2.ptr())
    }

    /// All slots if there is no `column`.
    pub fn valid_slots(&self, column: Option<usize>) -> TableResult<ValidSlots> {
        let column = column.map(|column| self.table().flat_column(column)).transpose()?;
        let Some(validity) = column.and_then(|column| column.validity.as_ref()) else { return Ok(ValidSlots(None)) };
        let (stream, rows) = (self.stream, self.rows());
        // SAFETY: the validity has a bit for each row, and the gather writes whole words, one bit for each slot.
        let index = unsafe {
            let write = |bits| gather(stream, &[GatherColumn::bits(validity.ptr(), bits)], self.indices(), rows);
            BitIndex::new(stream, rows, false, write)
        };
        Ok(ValidSlots(Some(index?)))
    }

    /// A column with undefined values of a fixed width. If it is `nullable`, all rows start as valid.
    pub fn new_column(&self, data_type: &DataType, nullable: bool) -> TableResult<DeviceColumn> {
        let (stream, storage) = (self.stream, Storage::Fixed(fixed_width(data_type)?));
        Ok(DeviceColumn {
            data_type: data_type.clone(),
            storage,
            values: stream.allocate::<u8>(storage.bytes(self.rows()))?,
            validity: nullable.then(|| stream.filled::<u8>(bitmap_bytes(self.rows()), u8::MAX)).transpose()?,
            longest: 0,
        })
    }
}
