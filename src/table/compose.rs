//! Makes tables and orders from the columns and rows of others, without the host.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::column::{DeviceColumn, Storage, bitmap_bytes};
use super::device_table::{DeviceTable, HostColumn};
use super::error::{TableResult, invalid};
use super::key::SortKey;
use super::order::RowOrder;
use crate::algorithm::{BitIndex, GatherColumn, gather};
use crate::device::{DeviceBuffer, DeviceResult, Stream};

/// A column of one table, and its index in another.
pub struct Borrowed {
    pub table: Arc<DeviceTable>,
    pub from: usize,
    pub to: usize,
}

impl DeviceTable {
    /// Copies nothing on the device. Two parts may be one column if one has it on the host, and the other on the device.
    pub fn of_columns(parts: Vec<Borrowed>) -> TableResult<Self> {
        let first = &parts.first().ok_or_else(|| invalid("a table needs a column"))?.table;
        let lenders = parts.iter().map(|part| Arc::clone(&part.table) as _).collect();
        let mut joined =
            Self { host_starts: Arc::clone(&first.host_starts), ..Self::without_columns(first.rows, lenders) };
        for Borrowed { table, from, to } in &parts {
            let on_host = table.host_columns.get(from);
            if on_host.is_some() && joined.host_columns.is_empty() {
                joined.host_starts = Arc::clone(&table.host_starts);
            }
            if table.rows != joined.rows || (on_host.is_some() && table.host_starts != joined.host_starts) {
                return Err(invalid("the columns of one table must have the same rows, in the same batches"));
            }
            joined.host_columns.extend(on_host.map(|column| (*to, column.clone())));
            for (old, new) in joined.layout.adopt(&table.layout, *from, *to, |leaf| table.leaves.contains_key(&leaf)) {
                joined.leaves.insert(new, Arc::clone(&table.leaves[&old]));
                joined
                    .dictionaries
                    .extend(table.dictionaries.get(&old).map(|dictionary| (new, Arc::clone(dictionary))));
            }
        }
        Ok(joined)
    }

    /// The rows that are true in the column `mask`, which has no nulls. `None` if there are none.
    ///
    /// Device columns are copied, but for the bytes of their strings. No host column may have `sources`.
    pub fn filter(self: Arc<Self>, stream: &Stream, mask: usize) -> TableResult<Option<Arc<Self>>> {
        let kept = self.true_rows(stream, mask)?;
        let rows = kept.set_bits;
        if rows == 0 || rows == self.rows {
            return Ok((rows > 0).then_some(self));
        }

        // SAFETY: the positions are rows of this table, which the stream keeps alive.
        let mut filtered = unsafe { self.take_leaves(stream, &kept.positions, rows) }?;
        let sources = Arc::new(DeviceColumn::row_indices(kept.positions));
        for (&column, on_host) in &mut filtered.host_columns {
            let leaf = filtered.layout.add_row_indices(column);
            filtered.leaves.insert(leaf, Arc::clone(&sources));
            on_host.sources = Some(leaf);
        }
        Ok(Some(Arc::new(filtered)))
    }

    /// It makes `stream` keep this table alive.
    fn true_rows(self: &Arc<Self>, stream: &Stream, mask: usize) -> TableResult<BitIndex> {
        stream.keep_alive(self);
        let mask = self.flat_column(mask)?;
        if mask.storage != Storage::Bits {
            return Err(invalid("a mask must be Boolean"));
        }
        let copy_bits = |words| stream.copy(mask.values.ptr(), words, bitmap_bytes(self.rows));
        // SAFETY: a column's bitmap has whole words, with zeros after the last bit.
        Ok(unsafe { BitIndex::new(stream, self.rows, false, copy_bits) }?)
    }

    /// It waits for the copies, so that other streams may read the result.
    ///
    /// # Safety
    /// `indices` has `rows` u32 indices into this table, and the stream keeps both alive.
    unsafe fn take_leaves(&self, stream: &Stream, indices: &DeviceBuffer, rows: usize) -> TableResult<Self> {
        let mut taken = Self { rows, ..self.clone() };
        for leaf in taken.leaves.values_mut() {
            // SAFETY: by the caller's contract.
            *leaf = Arc::new(unsafe { take(stream, leaf, indices, rows) }?);
        }
        stream.synchronize()?;
        Ok(taken)
    }
}

impl RowOrder {
    /// A table of this order's rows, in this order. Each of `columns` is one that is
    /// [on the device](DeviceTable::is_on_device), and its index in the result.
    pub fn to_table(self: &Arc<Self>, stream: &Stream, columns: &[(usize, usize)]) -> TableResult<Arc<DeviceTable>> {
        stream.keep_alive(self);
        let table = Arc::new(DeviceTable { host_columns: BTreeMap::new(), ..DeviceTable::clone(self.table()) });
        let parts = columns.iter().map(|&(from, to)| Borrowed { table: Arc::clone(&table), from, to });
        let borrowed = DeviceTable::of_columns(parts.collect())?;
        if self.is_unsorted() {
            return Ok(Arc::new(borrowed));
        }
        // SAFETY: the indices are rows of the table, and the stream keeps both alive.
        Ok(Arc::new(unsafe { borrowed.take_leaves(stream, self.indices(), self.rows()) }?))
    }

    /// Adds a column that is [taken on the host](DeviceTable::is_taken_on_host) to `target`, which has a row for each slot.
    /// No value is gathered yet.
    pub fn lend_taken_column(
        self: &Arc<Self>,
        stream: &Stream,
        (from, to): (usize, usize),
        target: &mut DeviceTable,
    ) -> TableResult<()> {
        let on_host = self.table().host_columns.get(&from).filter(|_| target.rows == self.rows());
        let Some(on_host @ &HostColumn { sources: Some(old_leaf), .. }) = on_host else {
            return Err(invalid("only a column with sources can be lent, and each slot needs a row"));
        };
        stream.keep_alive(self);
        // SAFETY: the indices are rows of the table, and the stream keeps both alive.
        let sources = unsafe { take(stream, &self.table().leaves[&old_leaf], self.indices(), self.rows()) }?;
        stream.synchronize()?;

        let leaf = target.layout.add_row_indices(to);
        target.leaves.insert(leaf, Arc::new(sources));
        target.host_columns.insert(to, HostColumn { sources: Some(leaf), ..on_host.clone() });
        Ok(())
    }

    /// The same rows, sorted by `keys`. Rows that tie stay in this order.
    pub fn then_sorted_by(self: &Arc<Self>, stream: &Stream, keys: &[SortKey]) -> TableResult<Self> {
        let columns: Vec<_> = keys.iter().map(|key| (key.column, key.column)).collect();
        let slots = Self::new(stream, &self.to_table(stream, &columns)?, keys, None, &[])?;
        // SAFETY: the sorted table has a row for each slot, and `to_table` has made the stream keep this order alive.
        Ok(unsafe { self.at_slots(stream, slots.indices(), slots.rows()) }?)
    }

    /// The slots that are true in the first column of `mask`, which has a row for each slot and no nulls.
    pub fn filter(self: &Arc<Self>, stream: &Stream, mask: &Arc<DeviceTable>) -> TableResult<Self> {
        if mask.rows != self.rows() {
            return Err(invalid("a mask needs a row for each slot"));
        }
        stream.keep_alive(self);
        // SAFETY: by the two statements above.
        let kept = unsafe { self.only(stream, &mask.true_rows(stream, 0)?) }?;
        stream.synchronize()?;
        Ok(kept)
    }
}

/// # Safety
/// `rows` has `count` u32 indices into `column`, and the stream keeps that alive.
unsafe fn take(
    stream: &Stream,
    column: &DeviceColumn,
    rows: &DeviceBuffer,
    count: usize,
) -> DeviceResult<DeviceColumn> {
    let values = stream.allocate::<u8>(column.storage.bytes(count))?;
    let validity = column.validity.as_ref().map(|_| stream.allocate::<u8>(bitmap_bytes(count))).transpose()?;
    let of_values = match column.storage {
        Storage::Fixed(0) => None,
        Storage::Bits => Some(GatherColumn::bits(column.values.ptr(), values.ptr())),
        storage => Some(GatherColumn::fixed(column.values.ptr(), values.ptr(), storage.stride())),
    };
    let of_validity = validity.as_ref().map(|out| GatherColumn::bits(column.validity_ptr(), out.ptr()));
    // SAFETY: by the caller's contract, and both outputs have room for `count` rows.
    unsafe { gather(stream, &Vec::from_iter(of_values.into_iter().chain(of_validity)), rows.ptr(), count) }?;
    Ok(DeviceColumn { data_type: column.data_type.clone(), values, validity, ..*column })
}
