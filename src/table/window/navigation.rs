//! The launch plan of `kernels/window/navigation.cuh`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::frames::within_reach;
use super::program::{Frame, Window};
use super::slots::Slots;
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{RawBitIndex, map_blocks};
use crate::device::{DevicePtr, Kernel, Stream};
use crate::table::column::{DeviceColumn, Storage, bitmap_bytes, is_scalar};
use crate::table::device_table::DeviceTable;
use crate::table::error::{TableResult, invalid};
use crate::table::order::look_up;

#[repr(C)]
struct NavigationArgs {
    order: DevicePtr,
    candidates: RawBitIndex,
    partitions: RawBitIndex,
    frames: DevicePtr,
    sources: DevicePtr,
    steps: i64,
    rows: u32,
}

#[repr(C)]
struct TakeArgs {
    sources: DevicePtr,
    values: DevicePtr,
    validity: DevicePtr,
    fallback: DevicePtr,
    out: DevicePtr,
    out_validity: DevicePtr,
    rows: u32,
    width: u32,
    is_fallback_valid: u32,
}

const FIND_SHIFTED_ROWS: Kernel<NavigationArgs> = Kernel::new(c"find_shifted_rows", MAP_THREADS);
const FIND_NTH_ROWS: Kernel<NavigationArgs> = Kernel::new(c"find_nth_rows", MAP_THREADS);
const TAKE_VALUES: Kernel<TakeArgs> = Kernel::new(c"take_values", MAP_THREADS);

/// Invariant: for each row of the table, as a u32, the row whose value it takes, or the number of rows for none.
pub struct Sources(pub(super) DeviceColumn);

/// The rows that lie `steps` from the current one, or from an end of its `frame` if there is one.
pub fn find_sources(
    ordered: &mut Slots,
    window: &Window,
    counted: Option<usize>,
    steps: i64,
    frame: Option<Frame>,
) -> TableResult<Sources> {
    let sources = ordered.new_column(&DataType::UInt32, false)?;
    let candidates = ordered.valid_slots(counted)?;
    let args = NavigationArgs {
        order: ordered.indices(),
        candidates: candidates.raw(),
        partitions: ordered.partitions(window)?,
        frames: frame.map_or(Ok(DevicePtr::NULL), |frame| ordered.frames(window, frame))?,
        sources: sources.values.ptr(),
        steps: within_reach(steps),
        rows: ordered.rows() as u32,
    };
    let kernel = if frame.is_some() { &FIND_NTH_ROWS } else { &FIND_SHIFTED_ROWS };
    // SAFETY: the indexes and the frames are of this order, and `sources` has a u32 for each row.
    unsafe { ordered.stream.launch(kernel, map_blocks(ordered.rows()), &args) }?;
    Ok(Sources(sources))
}

/// The table with one more column, `result`, which has the values that `column` has in the `sources`.
/// `default` is an array of one value, for rows without a source. Only for a scalar type can the device fill one in.
pub fn take(
    ordered: &Slots,
    column: usize,
    Sources(sources): Sources,
    default: ArrayRef,
    result: usize,
) -> TableResult<DeviceTable> {
    let table = ordered.table();
    let is_scalar = is_scalar(default.data_type());
    if table.layout.type_of(column) != Some(default.data_type()) {
        return Err(invalid("a default must have its column's type"));
    }
    if let Some(on_host) = table.host_columns.get(&column).filter(|_| !is_scalar) {
        let sources = match on_host.sources {
            Some(leaf) if table.leaves[&leaf].values.bytes() <= table.rows * size_of::<u32>() => {
                return Err(invalid("a function cannot take from another's result on the host"));
            }
            // SAFETY: by the invariant of `Sources`, and the leaf has an entry for "none" too.
            Some(leaf) => DeviceColumn::row_indices(unsafe {
                look_up(ordered.stream, &table.leaves[&leaf].values, &sources.values, table.rows)
            }?),
            None => sources,
        };
        return Ok(table.with_host_column_taken(result, column, sources, default));
    }
    let fallback = match default.logical_null_count() {
        1.. => None,
        0 if is_scalar => Some(ordered.stream.write(&bytes_of(&default))?),
        0 => return Err(invalid("this default needs its column on the host")),
    };
    table.with_column_like(result, column, |leaf, dictionary| {
        let null_rank = dictionary.map(|dictionary| ordered.stream.write(&[dictionary.rank_of_null()])).transpose()?;
        let filler = match (&fallback, &null_rank) {
            (Some(value), _) => Filler::Default(value.ptr()),
            (None, Some(rank)) => Filler::Null(rank.ptr()),
            (None, None) => Filler::NullOverZeros,
        };
        // SAFETY: by the invariant of `Sources`. A default is of the column's one leaf, and a rank is a u32.
        unsafe { take_leaf(ordered.stream, leaf, &sources, table.rows, filler) }.map(Arc::new)
    })
}

/// What a row without a source gets. A pointer is to one value of the leaf's type.
enum Filler {
    Default(DevicePtr),
    Null(DevicePtr),
    /// Zeros are a valid value of every type, such as the empty string.
    NullOverZeros,
}

fn bytes_of(scalar: &ArrayRef) -> Vec<u8> {
    let data = scalar.to_data();
    match scalar.data_type().primitive_width() {
        Some(width) => data.buffers()[0][data.offset() * width..][..width].to_vec(),
        None => vec![scalar.as_boolean().value(0).into()],
    }
}

/// # Safety
/// `sources` has `rows` u32, each a row of `leaf` or `rows`. The `filler` is for this leaf.
unsafe fn take_leaf(
    stream: &Stream,
    leaf: &DeviceColumn,
    sources: &DeviceColumn,
    rows: usize,
    filler: Filler,
) -> TableResult<DeviceColumn> {
    let zeros = stream.filled::<u8>(leaf.storage.stride().max(1), 0)?;
    let values = stream.allocate::<u8>(leaf.storage.bytes(rows))?;
    let validity = stream.allocate::<u8>(bitmap_bytes(rows))?;
    let args = TakeArgs {
        sources: sources.values.ptr(),
        values: if leaf.storage == Storage::Fixed(0) { DevicePtr::NULL } else { leaf.values.ptr() },
        validity: leaf.validity_ptr(),
        fallback: match filler {
            Filler::Default(value) | Filler::Null(value) => value,
            Filler::NullOverZeros => zeros.ptr(),
        },
        out: values.ptr(),
        out_validity: validity.ptr(),
        rows: rows as u32,
        width: leaf.storage.stride() as u32,
        is_fallback_valid: matches!(filler, Filler::Default(_)).into(),
    };
    // SAFETY: by the caller's contract, and both outputs have room for all rows.
    unsafe { stream.launch(&TAKE_VALUES, map_blocks(rows), &args) }?;
    Ok(DeviceColumn { data_type: leaf.data_type.clone(), values, validity: Some(validity), ..*leaf })
}
