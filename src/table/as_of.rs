//! An as-of join of a table whose rows are the right side's, and then the left side's. The launch plan of `kernels/as_of.cuh`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Schema};

use super::column::DeviceColumn;
use super::device_table::DeviceTable;
use super::error::{TableResult, invalid};
use super::key::SortKey;
use super::order::{GroupedOrder, RowOrder};
use super::take::{Sources, bytes_of};
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{BitIndex, RawBitIndex, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, Kernel, Stream};

#[derive(Clone, Copy)]
#[repr(C)]
struct AsOfArgs {
    order: DevicePtr,
    groups: RawBitIndex,
    peers: RawBitIndex,
    candidates: RawBitIndex,
    times: DevicePtr,
    validity: DevicePtr,
    tolerance: DevicePtr,
    out: DevicePtr,
    rows: u32,
    right_rows: u32,
    looks_back: u32,
    looks_ahead: u32,
    allows_exact_matches: u32,
}

const MARK_CANDIDATES: Kernel<AsOfArgs> = Kernel::new(c"mark_as_of_candidates", MAP_THREADS);
const MATCH_INTEGERS: Kernel<AsOfArgs> = Kernel::new(c"match_as_of_integers", MAP_THREADS);
const MATCH_FLOATS: Kernel<AsOfArgs> = Kernel::new(c"match_as_of_floats", MAP_THREADS);
const MATCH_DECIMALS: Kernel<AsOfArgs> = Kernel::new(c"match_as_of_decimals", MAP_THREADS);

/// Which right row a left one matches. A row without a time matches none.
pub struct AsOfSearch {
    /// If it looks both ways, the closer row wins, or else the earlier.
    pub looks_back: bool,
    pub looks_ahead: bool,
    pub allows_exact_matches: bool,
    /// One value of the times' type.
    pub tolerance: Option<ArrayRef>,
}

impl AsOfSearch {
    /// For each left row in turn, the `payload` of its match, or nulls. The last of the `keys` is the time, and they all ascend.
    pub fn run(
        &self,
        stream: &Stream,
        table: &Arc<DeviceTable>,
        keys: &[SortKey],
        right_rows: usize,
        payload: &Schema,
    ) -> TableResult<RowOrder> {
        let matches =
            self.find(GroupedOrder::new(stream, RowOrder::new(stream, table, keys, None, &[])?), keys, right_rows)?;
        // That frees the order's memory.
        stream.synchronize()?;
        let mut found = DeviceTable::without_columns(table.rows - right_rows, vec![Arc::clone(table) as _]);
        for (column, field) in payload.fields().iter().enumerate().filter(|(_, field)| !field.data_type().is_null()) {
            let rows = stream.allocate::<u32>(found.rows)?;
            stream.copy(matches.ptr(), rows.ptr(), rows.bytes())?;
            let sources = Sources { table, rows: DeviceColumn::row_indices(rows) };
            found = sources.take(stream, column, new_null_array(field.data_type(), 1), &found, column)?;
        }
        RowOrder::unsorted(stream, &Arc::new(found))
    }

    fn find(&self, mut ordered: GroupedOrder, keys: &[SortKey], right_rows: usize) -> TableResult<DeviceBuffer> {
        let (stream, rows, (group_keys, time)) = (ordered.stream, ordered.rows(), keys.split_at(keys.len() - 1));
        let (groups, peers) = (ordered.groups(group_keys)?, ordered.peers(group_keys, time)?);
        let times = ordered.table().flat_column(time[0].column)?;
        let kernel = match times.data_type {
            _ if right_rows > rows || self.tolerance.as_ref().is_some_and(|it| *it.data_type() != times.data_type) => {
                return Err(invalid("the join does not fit its table"));
            }
            DataType::Int64 => &MATCH_INTEGERS,
            DataType::Float64 => &MATCH_FLOATS,
            DataType::Decimal128(..) => &MATCH_DECIMALS,
            ref other => return Err(invalid(format!("{other} is no type of times"))),
        };
        let tolerance = self.tolerance.as_ref().map(|tolerance| stream.write(&bytes_of(tolerance))).transpose()?;
        let matches = stream.allocate::<u32>(rows - right_rows)?;
        let args = AsOfArgs {
            order: ordered.indices(),
            groups,
            peers,
            candidates: RawBitIndex::default(),
            times: times.values.ptr(),
            validity: times.validity_ptr(),
            tolerance: tolerance.as_ref().map_or(DevicePtr::NULL, DeviceBuffer::ptr),
            out: matches.ptr(),
            rows: rows as u32,
            right_rows: right_rows as u32,
            looks_back: self.looks_back.into(),
            looks_ahead: self.looks_ahead.into(),
            allows_exact_matches: self.allows_exact_matches.into(),
        };
        // SAFETY: all indexes are of this order, which has every row once. The times and the tolerance have the kernel's type.
        // The first kernel writes its bitmap with `write_bitmap_tile`, and the second a u32 for each left row.
        unsafe {
            let mark = |out| stream.launch(&MARK_CANDIDATES, map_blocks(rows), &AsOfArgs { out, ..args });
            let candidates = BitIndex::new(stream, rows, false, mark)?;
            stream.launch(kernel, map_blocks(rows), &AsOfArgs { candidates: candidates.raw(), ..args })?;
        }
        Ok(matches)
    }
}
