//! Makes a column of the values that another has in some rows. The launch plan of `take_values` in `kernels/window/navigation.cuh`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};

use super::column::{DeviceColumn, Storage, bitmap_bytes, is_scalar};
use super::device_table::DeviceTable;
use super::error::{TableResult, invalid};
use super::order::look_up;
use crate::algorithm::map_blocks;
use crate::algorithm::tuning::MAP_THREADS;
use crate::device::{DevicePtr, Kernel, Stream};

#[repr(C)]
struct TakeArgs {
    sources: DevicePtr,
    values: DevicePtr,
    validity: DevicePtr,
    fallback: DevicePtr,
    out: DevicePtr,
    out_validity: DevicePtr,
    rows: u32,
    no_source: u32,
    width: u32,
    is_fallback_valid: u32,
}

const TAKE_VALUES: Kernel<TakeArgs> = Kernel::new(c"take_values", MAP_THREADS);

/// Invariant: each of `rows` is a u32 that names a row of `table`, or is the number of its rows for none.
pub struct Sources<'a> {
    pub(super) table: &'a DeviceTable,
    pub(super) rows: DeviceColumn,
}

impl Sources<'_> {
    /// `target` with one more column, `result`, which has the values that `column` has in these rows. The stream keeps
    /// their table alive, and so must the result.
    ///
    /// `default` is an array of one value, for rows without a source. Only for a scalar type can the device fill one in.
    pub fn take(
        self,
        stream: &Stream,
        column: usize,
        default: ArrayRef,
        target: &DeviceTable,
        result: usize,
    ) -> TableResult<DeviceTable> {
        let table = self.table;
        let is_scalar = is_scalar(default.data_type());
        if table.layout.type_of(column) != Some(default.data_type()) || self.len() != target.rows {
            return Err(invalid("a default must have its column's type, and each row needs a source"));
        }
        let is_scalar_on_device = is_scalar && table.flat_column(column).is_ok();
        if let Some(on_host) = table.host_columns.get(&column).filter(|_| !is_scalar_on_device) {
            let sources = match on_host.sources {
                Some(leaf) if table.leaves[&leaf].values.bytes() <= table.rows * size_of::<u32>() => {
                    return Err(invalid("a function cannot take from another's result on the host"));
                }
                // SAFETY: by the invariant, and the leaf has an entry for "none" too.
                Some(leaf) => DeviceColumn::row_indices(unsafe {
                    look_up(stream, &table.leaves[&leaf].values, &self.rows.values, target.rows)
                }?),
                None => self.rows,
            };
            return Ok(target.with_host_column_taken(result, on_host, sources, default));
        }
        let fallback = match default.logical_null_count() {
            1.. => None,
            0 if is_scalar => Some(stream.write(&bytes_of(&default))?),
            0 => return Err(invalid("this default needs its column on the host")),
        };
        target.with_column_like(result, table, column, |leaf, dictionary| {
            let null_rank = dictionary.map(|dictionary| stream.write(&[dictionary.rank_of_null()])).transpose()?;
            let filler = match (&fallback, &null_rank) {
                (Some(value), _) => Filler::Default(value.ptr()),
                (None, Some(rank)) => Filler::Null(rank.ptr()),
                (None, None) => Filler::NullOverZeros,
            };
            // SAFETY: the leaf is of the table. A default is of the column's one leaf, and a rank is a u32.
            unsafe { self.take_leaf(stream, leaf, filler) }.map(Arc::new)
        })
    }

    fn len(&self) -> usize {
        self.rows.values.bytes() / size_of::<u32>()
    }

    /// # Safety
    /// `leaf` is of the table, and the `filler` is for this leaf.
    unsafe fn take_leaf(&self, stream: &Stream, leaf: &DeviceColumn, filler: Filler) -> TableResult<DeviceColumn> {
        let rows = self.len();
        let zeros = stream.filled::<u8>(leaf.storage.stride().max(1), 0)?;
        let values = stream.allocate::<u8>(leaf.storage.bytes(rows))?;
        let validity = stream.allocate::<u8>(bitmap_bytes(rows))?;
        let args = TakeArgs {
            sources: self.rows.values.ptr(),
            values: if leaf.storage == Storage::Fixed(0) { DevicePtr::NULL } else { leaf.values.ptr() },
            validity: leaf.validity_ptr(),
            fallback: match filler {
                Filler::Default(value) | Filler::Null(value) => value,
                Filler::NullOverZeros => zeros.ptr(),
            },
            out: values.ptr(),
            out_validity: validity.ptr(),
            rows: rows as u32,
            no_source: self.table.rows as u32,
            width: leaf.storage.stride() as u32,
            is_fallback_valid: matches!(filler, Filler::Default(_)).into(),
        };
        // SAFETY: by the caller's contract and the invariant, and both outputs have room for all rows.
        unsafe { stream.launch(&TAKE_VALUES, map_blocks(rows), &args) }?;
        Ok(DeviceColumn { data_type: leaf.data_type.clone(), values, validity: Some(validity), ..*leaf })
    }
}

/// What a row without a source gets. A pointer is to one value of the leaf's type.
enum Filler {
    Default(DevicePtr),
    Null(DevicePtr),
    /// Zeros are a valid value of every type, such as the empty string.
    NullOverZeros,
}

pub(super) fn bytes_of(scalar: &ArrayRef) -> Vec<u8> {
    let data = scalar.to_data();
    match scalar.data_type().primitive_width() {
        Some(width) => data.buffers()[0][data.offset() * width..][..width].to_vec(),
        None => vec![scalar.as_boolean().value(0).into()],
    }
}
