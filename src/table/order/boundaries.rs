//! The launch plan of `kernels/boundaries.cuh`.

use super::row_order::RowOrder;
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{BitIndex, map_blocks};
use crate::device::{DevicePtr, Kernel, Stream};
use crate::table::column::Storage;
use crate::table::error::TableResult;
use crate::table::key::SortKey;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct BoundaryArgs {
    order: DevicePtr,
    values: DevicePtr,
    validity: DevicePtr,
    starts: DevicePtr,
    rows: u32,
    width: u32,
    are_strings: u32,
    merges_zeros: u32,
}

const MARK_KEY_CHANGES: Kernel<BoundaryArgs> = Kernel::new(c"mark_key_changes", MAP_THREADS);

impl RowOrder {
    /// The slots that start a run of rows with equal `keys`. `within` may give boundaries of this order to add to.
    pub fn boundaries(&self, stream: &Stream, keys: &[SortKey], within: Option<&BitIndex>) -> TableResult<BitIndex> {
        let (table, rows) = (self.table(), self.rows());
        stream.keep_alive(table);
        let no_key = BoundaryArgs { order: self.indices().ptr(), rows: rows as u32, ..BoundaryArgs::default() };
        let mut launches = Vec::new();
        for key in keys {
            launches.extend(table.key_leaves(key)?.into_iter().map(|(leaf, column)| BoundaryArgs {
                values: if column.storage == Storage::Fixed(0) { DevicePtr::NULL } else { column.values.ptr() },
                // A dictionary's null keys and null values have one rank.
                validity: if table.dictionaries.contains_key(&leaf) { DevicePtr::NULL } else { column.validity_ptr() },
                width: column.storage.stride() as u32,
                are_strings: matches!(column.storage, Storage::Strings(_)).into(),
                merges_zeros: key.merges_zeros.into(),
                ..no_key
            }));
        }
        if launches.is_empty() {
            launches.push(no_key);
        }

        let mark = |starts| {
            within.map_or(Ok(()), |within| stream.copy(within.words().ptr(), starts, within.words().bytes()))?;
            // SAFETY: the order has indices of the columns' rows, and the bitmap has a bit for each index.
            let launch = |args| unsafe { stream.launch(&MARK_KEY_CHANGES, map_blocks(rows), &args) };
            launches.into_iter().map(|args| BoundaryArgs { starts, ..args }).try_for_each(launch)
        };
        // SAFETY: the kernel writes its bitmap with `write_bitmap_tile`.
        Ok(unsafe { BitIndex::new(stream, rows, false, mark) }?)
    }
}
