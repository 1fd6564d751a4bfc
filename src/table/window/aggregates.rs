//! The launch plan of `kernels/window/aggregates.cuh`.

use std::ffi::CStr;
use std::iter::successors;
use std::ops::RangeInclusive;

use arrow::datatypes::{DataType, i256};

use super::frames::limbs;
use super::navigation::Sources;
use super::program::{Frame, Window};
use super::slots::Slots;
use crate::algorithm::tuning::{MAP_THREADS, TREE_FAN_OUT};
use crate::algorithm::{RawBitIndex, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};
use crate::table::column::{DeviceColumn, fixed_width};
use crate::table::error::{TableError, TableResult, invalid};
use crate::table::key::SortKey;
use crate::table::order::rank_rows;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct AggregateArgs {
    order: DevicePtr,
    frames: DevicePtr,
    valid: RawBitIndex,
    values: DevicePtr,
    validity: DevicePtr,
    examples: DevicePtr,
    tree: DevicePtr,
    prefixes: DevicePtr,
    suffixes: DevicePtr,
    out: DevicePtr,
    out_validity: DevicePtr,
    has_overflowed: DevicePtr,
    largest_value: [u32; 8],
    lowest_result: [u32; 8],
    highest_result: [u32; 8],
    average_factor: u32,
    width: u32,
    is_signed: u32,
    rows: u32,
    level_begin: u32,
    level_size: u32,
}

/// The kernels of one aggregate, and the bytes of a value in its tree.
struct Aggregate {
    load: Kernel<AggregateArgs>,
    build: Kernel<AggregateArgs>,
    aggregate: Kernel<AggregateArgs>,
    value_bytes: usize,
}

const MINIMUM: Aggregate = Aggregate::new([c"load_minimum", c"build_minimum", c"aggregate_minimum"], 4);
const FLOAT_SUM: Aggregate = Aggregate::new([c"load_float_sum", c"build_float_sum", c"aggregate_float_sum"], 8);
const SUM_64: Aggregate = Aggregate::new([c"load_sum_64", c"build_sum_64", c"aggregate_sum_64"], 8);
const SUM_128: Aggregate = Aggregate::new([c"load_sum_128", c"build_sum_128", c"aggregate_sum_128"], 16);
const SUM_256: Aggregate = Aggregate::new([c"load_sum_256", c"build_sum_256", c"aggregate_sum_256"], 32);
const COUNT_FRAMES: Kernel<AggregateArgs> = Kernel::new(c"count_frames", MAP_THREADS);

impl Aggregate {
    const fn new([load, build, aggregate]: [&'static CStr; 3], value_bytes: usize) -> Self {
        let load = Kernel::new(load, MAP_THREADS);
        let build = Kernel::new(build, MAP_THREADS);
        Self { load, build, aggregate: Kernel::new(aggregate, MAP_THREADS), value_bytes }
    }

    /// Returns false, and computes nothing, if `args` has an overflow flag and a value is too large for the tree.
    ///
    /// # Safety
    /// All of `args` but the tree is as this aggregate's kernels need it.
    unsafe fn run(&self, stream: &Stream, args: AggregateArgs) -> DeviceResult<bool> {
        let rows = args.rows as usize;
        let levels: Vec<_> = successors(Some(rows), |&size| (size > 1).then(|| size.div_ceil(TREE_FAN_OUT))).collect();
        let allocate = || stream.allocate::<u8>(levels.iter().sum::<usize>() * self.value_bytes);
        let tree = allocate()?;
        let prefixes = allocate()?;
        let suffixes = allocate()?;
        let mut args = AggregateArgs { tree: tree.ptr(), prefixes: prefixes.ptr(), suffixes: suffixes.ptr(), ..args };
        // SAFETY: by the caller's contract, and each buffer has all levels. The top one has no blocks to build.
        unsafe {
            stream.launch(&self.load, map_blocks(rows), &args)?;
            if args.has_overflowed != DevicePtr::NULL && stream.read::<u32>(args.has_overflowed)? != 0 {
                return Ok(false);
            }
            for &size in &levels[..levels.len() - 1] {
                args.level_begin += args.level_size;
                args.level_size = size as u32;
                stream.launch(&self.build, map_blocks(size), &args)?;
            }
            stream.launch(&self.aggregate, map_blocks(rows), &args)?;
        }
        Ok(true)
    }
}

fn args_over(ordered: &mut Slots, window: &Window, frame: Frame, out: &DeviceColumn) -> TableResult<AggregateArgs> {
    Ok(AggregateArgs {
        order: ordered.indices(),
        frames: ordered.frames(window, frame)?,
        out: out.values.ptr(),
        out_validity: out.validity_ptr(),
        rows: ordered.rows() as u32,
        ..AggregateArgs::default()
    })
}

pub fn count(ordered: &mut Slots, window: &Window, counted: Option<usize>, frame: Frame) -> TableResult<DeviceColumn> {
    let counts = ordered.new_column(&DataType::Int64, false)?;
    let valid = ordered.valid_slots(counted)?;
    let args = AggregateArgs { valid: valid.raw(), ..args_over(ordered, window, frame, &counts)? };
    // SAFETY: the index and the frames are of this order, and `counts` has 8 bytes for each row.
    unsafe { ordered.stream.launch(&COUNT_FRAMES, map_blocks(ordered.rows()), &args) }?;
    Ok(counts)
}

/// The row of each frame that comes first in the order of `value`. Ranks stand in for values of any type.
pub fn least(ordered: &mut Slots, window: &Window, value: &SortKey, frame: Frame) -> TableResult<Sources> {
    let ranks = rank_rows(ordered.stream, ordered.order.table(), value)?;
    let sources = ordered.new_column(&DataType::UInt32, false)?;
    let values = ranks.of_rows.ptr();
    let examples = ranks.examples.ptr();
    let args = AggregateArgs { values, examples, ..args_over(ordered, window, frame, &sources)? };
    // SAFETY: each row has a rank, each rank has an example, and `sources` has a u32 for each row.
    unsafe { MINIMUM.run(ordered.stream, args) }?;
    Ok(Sources(sources))
}

pub fn sum(
    ordered: &mut Slots,
    window: &Window,
    value: usize,
    frame: Frame,
    is_average: bool,
) -> TableResult<DeviceColumn> {
    let stream = ordered.stream;
    let sums = ordered.new_column(&window.result_type, true)?;
    let args = args_over(ordered, window, frame, &sums)?;
    let valid = ordered.valid_slots(Some(value))?;
    let values = ordered.table().flat_column(value)?;
    let width = fixed_width(&values.data_type)?;
    if width != sums.storage.stride() || width % 4 != 0 {
        return Err(invalid(format!("{} cannot be summed as {}", values.data_type, sums.data_type)));
    }
    let factor = 10u32.pow(scale_of(&sums.data_type).abs_diff(scale_of(&values.data_type)).into());
    let args = AggregateArgs {
        valid: valid.raw(),
        values: values.values.ptr(),
        validity: values.validity_ptr(),
        average_factor: if is_average { factor } else { 0 },
        width: width as u32,
        is_signed: (!values.data_type.is_unsigned_integer()).into(),
        ..args
    };
    if values.data_type == DataType::Float64 {
        // SAFETY: the values and the sums are doubles.
        unsafe { FLOAT_SUM.run(stream, args) }?;
        return Ok(sums);
    }

    // The narrowest tree that the values allow is the fastest.
    let results = range_of(&sums.data_type)?;
    for aggregate in [SUM_64, SUM_128, SUM_256].iter().filter(|aggregate| aggregate.value_bytes >= width) {
        let has_overflowed = stream.filled::<u32>(1, 0)?;
        let largest_sum = largest_signed(aggregate.value_bytes);
        let args = AggregateArgs {
            has_overflowed: has_overflowed.ptr(),
            largest_value: limbs(largest_sum / i256::from_i128(i128::from(args.rows.max(1)) * i128::from(factor))),
            lowest_result: limbs((-largest_sum).max(*results.start())),
            highest_result: limbs(largest_sum.min(*results.end())),
            ..args
        };
        // SAFETY: the values and the sums have `width` bytes a row, which is no more than the aggregate's value has.
        if unsafe { aggregate.run(stream, args) }? {
            return check_overflow(stream, &has_overflowed).map(|()| sums);
        }
    }
    Err(TableError::LeftToCpu("a sum may need more than 256 bits".into()))
}

/// The CPU reports the overflow, unless the query ends before it reaches that row.
pub fn check_overflow(stream: &Stream, has_overflowed: &DeviceBuffer) -> TableResult<()> {
    match stream.read::<u32>(has_overflowed.ptr())? {
        0 => Ok(()),
        _ => Err(TableError::LeftToCpu("a sum or an average does not fit its type".into())),
    }
}

fn largest_signed(bytes: usize) -> i256 {
    i256::MAX >> (8 * (size_of::<i256>() - bytes)) as u8
}

/// The integers that a value of this type may be stored as.
fn range_of(data_type: &DataType) -> TableResult<RangeInclusive<i256>> {
    if let Some((digits, _)) = decimal_parts(data_type) {
        let highest = i256::from_i128(10).wrapping_pow(digits.into()) - i256::ONE;
        return Ok(-highest..=highest);
    }
    let highest = largest_signed(fixed_width(data_type)?);
    Ok(match data_type.is_unsigned_integer() {
        true => i256::ZERO..=highest + highest + i256::ONE,
        false => -highest - i256::ONE..=highest,
    })
}

fn scale_of(data_type: &DataType) -> i8 {
    decimal_parts(data_type).map_or(0, |(_, scale)| scale)
}

fn decimal_parts(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::*;
    match *data_type {
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            Some((digits, scale))
        }
        _ => None,
    }
}
