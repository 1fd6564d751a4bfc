//! The columns that waves decode into, and the table that they become. The launch plan of `kernels/decode/columns.cuh`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::{Field, FieldRef};
use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::format::device_width;
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{map_blocks, reduce_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};
use crate::table::column::{DeviceColumn, Headers, Storage, bitmap_bytes};
use crate::table::error::{TableError, TableResult, invalid};
use crate::table::layout::Layout;
use crate::table::{ArraySize, DeviceTable, TableBuilder};

/// The caller keeps long and shared strings on the host, by what footers say. It may have been wrong by this factor.
const MISJUDGED_BY: usize = 4;

#[repr(C)]
struct PackFlagsArgs {
    flags: DevicePtr,
    bitmap: DevicePtr,
    has_false: DevicePtr,
    rows: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StringLengths {
    total: u64,
    longest: u64,
}

#[repr(C)]
struct StringLengthsArgs {
    strings: DevicePtr,
    lengths: DevicePtr,
    rows: u32,
}

const PACK_FLAGS: Kernel<PackFlagsArgs> = Kernel::new(c"pack_flags", MAP_THREADS);
const SUM_STRING_LENGTHS: Kernel<StringLengthsArgs> = Kernel::new(c"sum_string_lengths", MAP_THREADS);

/// Some rows of one column.
#[derive(Clone, Copy)]
pub struct Destination {
    pub column: usize,
    pub first_row: usize,
    pub rows: usize,
}

pub(super) struct OpenColumn {
    field: FieldRef,
    pub width: usize,
    pub values: DeviceBuffer,
    /// A byte a row. Absent if no page will have levels.
    pub validity: Option<DeviceBuffer>,
    /// The bytes of the pages that its strings point into.
    pub held_bytes: AtomicUsize,
    pub decoded_rows: AtomicUsize,
}

/// A table whose rows arrive in any order, from any number of threads. Each row of each column must arrive once.
pub struct Decoding {
    rows: usize,
    columns: BTreeMap<usize, OpenColumn>,
    pub(super) heaps: Mutex<Vec<DeviceBuffer>>,
}

impl Decoding {
    /// Each column comes with its index, and with whether its pages may have levels. There is at least one row.
    pub fn new(stream: &Stream, rows: usize, columns: &[(usize, FieldRef, bool)]) -> TableResult<Arc<Self>> {
        TableBuilder::check_row_count(rows)?;
        let open = |(index, field, has_levels): &(usize, FieldRef, bool)| {
            let width = device_width(field.data_type()).ok_or_else(|| invalid(format!("{field} is not flat")))?;
            let column = OpenColumn {
                field: Arc::clone(field),
                width,
                values: stream.allocate::<u8>(rows * width)?,
                validity: has_levels.then(|| stream.filled::<u8>(rows, 1)).transpose()?,
                held_bytes: 0.into(),
                decoded_rows: 0.into(),
            };
            Ok((*index, column))
        };
        let columns = columns.iter().map(open).collect::<TableResult<_>>()?;
        stream.synchronize()?;
        Ok(Arc::new(Self { rows, columns, heaps: Mutex::default() }))
    }

    pub(super) fn column(&self, to: Destination) -> TableResult<&OpenColumn> {
        let column = self.columns.get(&to.column).filter(|_| to.first_row + to.rows <= self.rows);
        column.ok_or_else(|| invalid("a chunk lies outside the table"))
    }

    /// Call it when every wave has ended well. `stream` is of the workspace that [`Self::new`] had.
    pub fn finish(self: Arc<Self>, stream: &Stream) -> TableResult<Arc<DeviceTable>> {
        let Self { rows, columns, heaps } = Arc::into_inner(self).ok_or_else(|| invalid("a wave is still running"))?;
        let mut layout = Layout::default();
        let mut leaves = BTreeMap::new();
        for (index, column) in columns {
            let leaf = layout.add_column(index, column.field.data_type())[0];
            leaves.insert(leaf, Arc::new(column.finish(stream, rows)?));
        }
        stream.synchronize()?;
        let heaps = heaps.into_inner().into();
        Ok(Arc::new(DeviceTable { layout, leaves, heaps, ..DeviceTable::without_columns(rows, Vec::new()) }))
    }
}

impl OpenColumn {
    fn finish(self, stream: &Stream, rows: usize) -> TableResult<DeviceColumn> {
        let Self { field, mut values, validity, held_bytes, decoded_rows, .. } = self;
        let data_type = field.data_type().clone();
        let storage = Storage::of(&data_type).filter(|_| decoded_rows.load(Relaxed) == rows);
        let storage = storage.ok_or_else(|| invalid(format!("{field} lacks rows")))?;

        let validity = validity.map(|flags| pack_flags(stream, &flags, rows)).transpose()?;
        let validity = validity.and_then(|(bitmap, has_nulls)| has_nulls.then_some(bitmap));
        if validity.is_some() && !field.is_nullable() {
            return Err(TableError::LeftToCpu(format!("{field} has nulls")));
        }
        let mut longest = 0;
        match storage {
            Storage::Bits => values = pack_flags(stream, &values, rows)?.0,
            Storage::Fixed(_) => {}
            Storage::Strings(headers) => {
                let lengths = sum_lengths(stream, &values, rows)?;
                longest = lengths.longest as usize;
                if headers == Headers::Views {
                    check_sharing(&field, rows, lengths.total as usize, held_bytes.load(Relaxed))?;
                }
            }
        }
        Ok(DeviceColumn { data_type, storage, values, validity, longest })
    }
}

/// A download gives each row its own copy of a dictionary's value, where views on the host would share it.
fn check_sharing(field: &Field, rows: usize, bytes: usize, held: usize) -> TableResult<()> {
    match ArraySize::of_strings(field.data_type(), rows, bytes / MISJUDGED_BY, held).is_better_on_host() {
        true => Err(TableError::LeftToCpu(format!("the rows of {field} share long values"))),
        false => Ok(()),
    }
}

/// The bitmap of a byte for each row, and whether any is 0.
fn pack_flags(stream: &Stream, flags: &DeviceBuffer, rows: usize) -> DeviceResult<(DeviceBuffer, bool)> {
    let bitmap = stream.allocate::<u8>(bitmap_bytes(rows))?;
    let has_false = stream.filled::<u32>(1, 0)?;
    let args =
        PackFlagsArgs { flags: flags.ptr(), bitmap: bitmap.ptr(), has_false: has_false.ptr(), rows: rows as u32 };
    // SAFETY: there is a flag for each row, and the bitmap has whole words. The read below waits for the kernel.
    unsafe { stream.launch(&PACK_FLAGS, map_blocks(rows), &args) }?;
    Ok((bitmap, stream.read::<u32>(has_false.ptr())? != 0))
}

fn sum_lengths(stream: &Stream, strings: &DeviceBuffer, rows: usize) -> DeviceResult<StringLengths> {
    let lengths = stream.filled::<StringLengths>(1, 0)?;
    let args = StringLengthsArgs { strings: strings.ptr(), lengths: lengths.ptr(), rows: rows as u32 };
    // SAFETY: there is a string for each row. The read below waits for the kernel.
    unsafe { stream.launch(&SUM_STRING_LENGTHS, reduce_blocks(rows), &args) }?;
    stream.read(lengths.ptr())
}
