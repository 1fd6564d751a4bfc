//! Cheap estimates of the bytes that rows hold, and of those that a sort has to move.

use std::mem;
use std::ops::AddAssign;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, OffsetSizeTrait};
use arrow::buffer::Buffer;
use arrow::datatypes::{ByteViewType, DataType, Schema};

use super::column::{INLINE_BYTES, STRING_BYTES};
use super::key::SortKey;
use super::layout::is_device_payload;

/// Views are sampled, because their data buffers may hold any amount of other arrays' bytes.
const SAMPLED_VIEWS: usize = 16;

/// From this average length on, one copy on the host is cheaper than staging, upload and download.
const LONG_VALUE_BYTES: usize = 512;
/// The device gives each row its own copy of a shared value. That is much faster than a gather on
/// the host, and up to this many bytes a row it costs little memory.
const AFFORDABLE_COPY_BYTES: usize = 32;

/// A row of a host column counts for at least this many bytes, which stand for the work of finding it.
pub const HOST_ROW_BYTES: usize = 64;
/// What a key counts for that has not been computed yet.
const COMPUTED_KEY_BYTES: usize = 8;
/// What a round of the sort keeps on the device for each row. Later rounds may need half as much again.
const ROUND_BYTES_PER_ROW: usize = 28;

/// An amount of input.
#[derive(Clone, Copy, Default)]
pub struct InputSize {
    pub rows: usize,
    /// What the rows hold, without their dictionaries.
    pub bytes: usize,
    /// What a sort on the CPU copies. It never copies the values behind views.
    pub copied_bytes: usize,
    /// What a sort on the device uploads.
    pub uploaded_bytes: usize,
    /// What it gathers on the host instead.
    pub host_bytes: usize,
}

impl InputSize {
    /// The device memory that a sort needs at most: the columns, and either their pieces or the rounds' buffers.
    pub fn footprint(self) -> usize {
        self.bytes + self.bytes.max(self.rows * ROUND_BYTES_PER_ROW)
    }

    pub fn footprint_of(columns: &[ArrayRef], rows: usize) -> usize {
        Self { rows, bytes: Self::bytes_of(columns).max(rows), ..Self::default() }.footprint()
    }

    pub fn bytes_of(columns: &[ArrayRef]) -> usize {
        columns.iter().map(|column| ArraySize::of(column).bytes()).sum()
    }

    /// The size of another number of such rows.
    pub fn with_rows(self, rows: usize) -> Self {
        Self { rows, ..self.scaled(rows as f64 / self.rows.max(1) as f64) }
    }

    /// The size of a `share` of the same rows.
    pub fn scaled(self, share: f64) -> Self {
        let scale = |amount: usize| (amount as f64 * share) as usize;
        Self {
            rows: scale(self.rows),
            bytes: scale(self.bytes),
            copied_bytes: scale(self.copied_bytes),
            uploaded_bytes: scale(self.uploaded_bytes),
            host_bytes: scale(self.host_bytes),
        }
    }
}

impl AddAssign for InputSize {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.copied_bytes += other.copied_bytes;
        self.uploaded_bytes += other.uploaded_bytes;
        self.host_bytes += other.host_bytes;
    }
}

#[derive(Clone, Copy, Default)]
struct ColumnRole {
    is_key: bool,
    is_payload: bool,
    is_always_on_host: bool,
    /// Batches often share a dictionary, which goes up only once.
    last_dictionary: usize,
}

/// Measures the consecutive batches of one source.
#[derive(Clone)]
pub struct SizeEstimator {
    roles: Vec<ColumnRole>,
    /// The columns of keys, some of which may be computed only later.
    key_columns: Vec<usize>,
}

impl SizeEstimator {
    /// The arguments are those of [`TableBuilder::new`](super::TableBuilder::new).
    pub fn new(payload: &Schema, keys: &[SortKey]) -> Self {
        let roles = payload.fields().iter().enumerate().map(|(column, field)| ColumnRole {
            is_key: keys.iter().any(|key| key.column == column),
            is_payload: !field.data_type().is_null(),
            is_always_on_host: !is_device_payload(field.data_type()),
            last_dictionary: 0,
        });
        Self { roles: roles.collect(), key_columns: keys.iter().map(|key| key.column).collect() }
    }

    /// Columns after those of the payload count as keys.
    pub fn measure(&mut self, columns: &[ArrayRef], rows: usize) -> InputSize {
        self.roles.resize(columns.len().max(self.roles.len()), ColumnRole { is_key: true, ..ColumnRole::default() });
        let computed_keys = self.key_columns.iter().filter(|&&column| column >= columns.len()).count();
        let mut total =
            InputSize { rows, uploaded_bytes: computed_keys * rows * COMPUTED_KEY_BYTES, ..InputSize::default() };
        for (column, role) in columns.iter().zip(&mut self.roles) {
            let size = ArraySize::of(column);
            let stays_on_host = role.is_always_on_host || size.is_better_on_host();
            total.bytes += size.bytes();
            total.copied_bytes += size.copied;
            if role.is_key || (role.is_payload && !stays_on_host) {
                let is_new = mem::replace(&mut role.last_dictionary, size.dictionary_id) != size.dictionary_id;
                total.uploaded_bytes += size.bytes() + if is_new { size.dictionary } else { 0 };
            }
            if role.is_payload && stays_on_host {
                total.host_bytes += size.copied.max(rows * HOST_ROW_BYTES);
            }
        }
        InputSize { bytes: total.bytes.max(rows), ..total }
    }
}

/// The bytes of the rows of an array, or of many arrays of one column.
#[derive(Clone, Copy, Default)]
pub struct ArraySize {
    /// What a gather copies: everything but the values behind views and dictionary keys.
    pub copied: usize,
    /// The values behind views, once for each view.
    pub viewed: usize,
    /// The data buffers that the views point into.
    pub view_buffers: usize,
    /// How many strings and binary values there are.
    strings: usize,
    /// Their bytes, unless they are behind views.
    unviewed_string_bytes: usize,
    /// The values of dictionaries.
    dictionary: usize,
    /// The same for arrays that have the same dictionaries.
    dictionary_id: usize,
}

impl ArraySize {
    /// Takes a time that does not grow with the rows.
    pub fn of(array: &dyn Array) -> Self {
        let mut size = Self::default();
        size.add(array, &mut |_| true);
        size
    }

    /// Of `strings` values with so many `bytes`. Views of them would point into buffers of `held` bytes.
    pub fn of_strings(data_type: &DataType, strings: usize, bytes: usize, held: usize) -> Self {
        match data_type {
            DataType::Utf8View | DataType::BinaryView => {
                Self { strings, copied: strings * STRING_BYTES, viewed: bytes, view_buffers: held, ..Self::default() }
            }
            _ => Self {
                strings,
                copied: strings * size_of::<u32>() + bytes,
                unviewed_string_bytes: bytes,
                ..Self::default()
            },
        }
    }

    /// What the rows keep alive, if their views are compacted where that saves memory.
    pub fn bytes(&self) -> usize {
        self.copied + self.viewed.min(self.view_buffers)
    }

    /// Whether the values are long, or are shared by so many rows that a copy for each would waste memory.
    pub fn is_better_on_host(&self) -> bool {
        let are_long = self.viewed + self.unviewed_string_bytes > self.strings * LONG_VALUE_BYTES;
        are_long || self.viewed > 2 * self.view_buffers + self.strings * AFFORDABLE_COPY_BYTES
    }

    /// Counts only those data buffers of views that `is_new` accepts.
    pub fn add(&mut self, array: &dyn Array, is_new: &mut dyn FnMut(&Buffer) -> bool) {
        use DataType::*;
        let rows = array.len();
        let copied_before = self.copied;
        match array.data_type() {
            Null => {}
            Boolean => self.copied += rows.div_ceil(8),
            FixedSizeBinary(_) => self.add_strings(rows, array.as_fixed_size_binary().value_data().len()),
            Utf8 => self.add_offsets(array.as_string::<i32>().value_offsets()),
            Binary => self.add_offsets(array.as_binary::<i32>().value_offsets()),
            LargeUtf8 => self.add_offsets(array.as_string::<i64>().value_offsets()),
            LargeBinary => self.add_offsets(array.as_binary::<i64>().value_offsets()),
            Utf8View => self.add_views(array.as_string_view(), is_new),
            BinaryView => self.add_views(array.as_binary_view(), is_new),
            Dictionary(..) => {
                let values = array.as_any_dictionary().values();
                self.copied += rows * size_of::<u32>();
                self.dictionary += Self::of(values).bytes();
                self.dictionary_id = self.dictionary_id.wrapping_add(Arc::as_ptr(values).addr());
            }
            Struct(_) => array.as_struct().columns().iter().for_each(|child| self.add(child, is_new)),
            List(_) => {
                self.add(&items(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()), is_new)
            }
            LargeList(_) => {
                self.add(&items(array.as_list::<i64>().value_offsets(), array.as_list::<i64>().values()), is_new);
            }
            Map(..) => self.add(&items(array.as_map().value_offsets(), array.as_map().entries()), is_new),
            FixedSizeList(..) => self.add(array.as_fixed_size_list().values(), is_new),
            other => self.copied += rows * other.primitive_width().unwrap_or(HOST_ROW_BYTES),
        }
        if matches!(array.data_type(), List(_) | LargeList(_) | Map(..) | FixedSizeList(..)) {
            self.copied = self.copied.max(copied_before + rows * HOST_ROW_BYTES);
        }
    }

    fn add_strings(&mut self, strings: usize, bytes: usize) {
        self.strings += strings;
        self.unviewed_string_bytes += bytes;
        self.copied += bytes;
    }

    fn add_offsets<O: OffsetSizeTrait>(&mut self, offsets: &[O]) {
        self.add_strings(offsets.len() - 1, (offsets[offsets.len() - 1] - offsets[0]).as_usize());
        self.copied += size_of_val(offsets);
    }

    fn add_views<T: ByteViewType>(&mut self, array: &GenericByteViewArray<T>, is_new: &mut dyn FnMut(&Buffer) -> bool) {
        self.strings += array.len();
        self.copied += array.len() * STRING_BYTES;
        if !array.data_buffers().is_empty() {
            self.viewed += sampled_view_bytes(array.views());
            self.view_buffers += array.data_buffers().iter().filter(|it| is_new(it)).map(Buffer::len).sum::<usize>();
        }
    }
}

impl AddAssign for ArraySize {
    fn add_assign(&mut self, other: Self) {
        self.copied += other.copied;
        self.viewed += other.viewed;
        self.view_buffers += other.view_buffers;
        self.strings += other.strings;
        self.unviewed_string_bytes += other.unviewed_string_bytes;
        self.dictionary += other.dictionary;
    }
}

/// The items that the lists with these offsets use.
fn items<O: OffsetSizeTrait>(offsets: &[O], all_items: &dyn Array) -> ArrayRef {
    let first = offsets[0].as_usize();
    let end = offsets[offsets.len() - 1].as_usize();
    all_items.slice(first, end - first)
}

/// About the bytes of data buffers that `views` point to.
pub fn sampled_view_bytes(views: &[u128]) -> usize {
    let step = views.len().div_ceil(SAMPLED_VIEWS).max(1);
    let lengths = views.iter().step_by(step).map(|&view| view as u32 as usize);
    step * lengths.filter(|&length| length > INLINE_BYTES).sum::<usize>()
}
