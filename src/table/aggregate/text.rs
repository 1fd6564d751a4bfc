//! The launch plan of `kernels/aggregate/text.cuh`.

use arrow::datatypes::DataType;

use super::members::Members;
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{RawBitIndex, exclusive_scan, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, Kernel};
use crate::table::column::{DeviceColumn, is_string};
use crate::table::error::{TableError, TableResult, invalid};

#[repr(C)]
struct TextArgs {
    order: DevicePtr,
    groups: RawBitIndex,
    members: RawBitIndex,
    strings: DevicePtr,
    separator: DevicePtr,
    offsets: DevicePtr,
    heap: DevicePtr,
    out: DevicePtr,
    out_validity: DevicePtr,
    longest: DevicePtr,
    separator_bytes: u32,
    member_count: u32,
    group_count: u32,
}

const MEASURE_MEMBERS: Kernel<TextArgs> = Kernel::new(c"measure_members", MAP_THREADS);
const JOIN_MEMBERS: Kernel<TextArgs> = Kernel::new(c"join_members", MAP_THREADS);
const WRITE_TEXTS: Kernel<TextArgs> = Kernel::new(c"write_texts", MAP_THREADS);

/// The strings of each group's members, joined, and the heap that the result points into.
pub fn join(
    members: &Members,
    value: usize,
    separator: &str,
    result_type: &DataType,
) -> TableResult<(DeviceColumn, DeviceBuffer)> {
    let (stream, count, groups) = (members.ordered.stream, members.len(), members.groups.set_bits);
    let strings = members.ordered.table().flat_column(value)?;
    if !(is_string(&strings.data_type) && is_string(result_type)) {
        return Err(invalid("only strings can be joined"));
    }
    let too_long = || TableError::LeftToCpu("a group's text has 2 GiB or more".into());
    let out = DeviceColumn::undefined(stream, result_type, groups, true)?;
    let (offsets, longest) = (stream.allocate::<u64>(count + 1)?, stream.filled::<u64>(1, 0)?);
    let on_device = (!separator.is_empty()).then(|| stream.write(separator.as_bytes())).transpose()?;
    let mut args = TextArgs {
        order: members.ordered.indices(),
        groups: members.groups.raw(),
        members: members.slots.raw(),
        strings: strings.values.ptr(),
        separator: (&on_device).into(),
        offsets: offsets.ptr(),
        heap: DevicePtr::NULL,
        out: out.values.ptr(),
        out_validity: out.validity_ptr(),
        longest: longest.ptr(),
        separator_bytes: i32::try_from(separator.len()).map_err(|_| too_long())? as u32,
        member_count: count as u32,
        group_count: groups as u32,
    };
    // SAFETY: by the invariant of `Members`, and there is an offset for each member and one more.
    unsafe {
        stream.launch(&MEASURE_MEMBERS, map_blocks(count + 1), &args)?;
        exclusive_scan(stream, offsets.ptr(), count + 1)?;
    }
    let words = (stream.read::<u64>(offsets.element::<u64>(count))? as usize).div_ceil(size_of::<u64>());
    let heap = stream.allocate::<u64>(words)?;
    args.heap = heap.ptr();
    // SAFETY: as above. The heap has all bytes that were measured, and the result a string for each group.
    unsafe {
        stream.launch(&JOIN_MEMBERS, map_blocks(words), &args)?;
        stream.launch(&WRITE_TEXTS, map_blocks(groups), &args)?;
    }
    let longest = i32::try_from(stream.read::<u64>(longest.ptr())?).map_err(|_| too_long())?;
    Ok((DeviceColumn { longest: longest as usize, ..out }, heap))
}
