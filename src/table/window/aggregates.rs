//! The launch plan of `kernels/window/aggregates.cuh`.

use std::ffi::CStr;
use std::iter::successors;

use arrow::datatypes::{DataType, i256};

use super::frames::limbs;
use super::navigation::Sources;
use super::ordered::OrderedRows;
use super::program::{Frame, Window};
use crate::algorithm::tuning::{MAP_THREADS, TREE_FAN_OUT};
use crate::algorithm::{RawBitIndex, map_blocks};
use crate::device::{DevicePtr, DeviceResult, Kernel, Stream};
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
    limit: [u32; 8],
    average_factor: u32,
    width: u32,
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

/// An average's sum needs 10 digits more than its values for 2^31 rows, and the result's digits after the point.
const DIGITS_FOR_ROWS: u8 = 10;

impl Aggregate {
    const fn new([load, build, aggregate]: [&'static CStr; 3], value_bytes: usize) -> Self {
        let (load, build) = (Kernel::new(load, MAP_THREADS), Kernel::new(build, MAP_THREADS));
        Self { load, build, aggregate: Kernel::new(aggregate, MAP_THREADS), value_bytes }
    }

    /// The narrowest integer sum of at least so many bytes.
    fn sum_of(bytes: usize) -> &'static Self {
        [&SUM_64, &SUM_128].into_iter().find(|sum| sum.value_bytes >= bytes).unwrap_or(&SUM_256)
    }

    /// # Safety
    /// All of `args` but the tree is as this aggregate's kernels need it.
    unsafe fn run(&self, stream: &Stream, args: AggregateArgs) -> DeviceResult<()> {
        let rows = args.rows as usize;
        let levels: Vec<_> = successors(Some(rows), |&size| (size > 1).then(|| size.div_ceil(TREE_FAN_OUT))).collect();
        let allocate = || stream.allocate::<u8>(levels.iter().sum::<usize>() * self.value_bytes);
        let (tree, prefixes, suffixes) = (allocate()?, allocate()?, allocate()?);
        let mut args = AggregateArgs { tree: tree.ptr(), prefixes: prefixes.ptr(), suffixes: suffixes.ptr(), ..args };
        // SAFETY: by the caller's contract, and each buffer has all levels. The top one has no blocks to build.
        unsafe {
            stream.launch(&self.load, map_blocks(rows), &args)?;
            for &size in &levels[..levels.len() - 1] {
                (args.level_begin, args.level_size) = (args.level_begin + args.level_size, size as u32);
                stream.launch(&self.build, map_blocks(size), &args)?;
            }
            stream.launch(&self.aggregate, map_blocks(rows), &args)
        }
    }
}

fn args_over(
    ordered: &mut OrderedRows,
    window: &Window,
    frame: Frame,
    out: &DeviceColumn,
) -> TableResult<AggregateArgs> {
    Ok(AggregateArgs {
        order: ordered.indices(),
        frames: ordered.frames(window, frame)?,
        out: out.values.ptr(),
        out_validity: out.validity_ptr(),
        rows: ordered.rows() as u32,
        ..AggregateArgs::default()
    })
}

pub fn count(
    ordered: &mut OrderedRows,
    window: &Window,
    counted: Option<usize>,
    frame: Frame,
) -> TableResult<DeviceColumn> {
    let (counts, valid) = (ordered.new_column(&DataType::Int64, false)?, ordered.valid_slots(counted)?);
    let args = AggregateArgs { valid: valid.raw(), ..args_over(ordered, window, frame, &counts)? };
    // SAFETY: the index and the frames are of this order, and `counts` has 8 bytes for each row.
    unsafe { ordered.stream.launch(&COUNT_FRAMES, map_blocks(ordered.rows()), &args) }?;
    Ok(counts)
}

/// The row of each frame that comes first in the order of `value`. Ranks stand in for values of any type.
pub fn least(ordered: &mut OrderedRows, window: &Window, value: &SortKey, frame: Frame) -> TableResult<Sources> {
    let ranks = rank_rows(ordered.stream, ordered.order.table(), value)?;
    let sources = ordered.new_column(&DataType::UInt32, false)?;
    let (values, examples) = (ranks.of_rows.ptr(), ranks.examples.ptr());
    let args = AggregateArgs { values, examples, ..args_over(ordered, window, frame, &sources)? };
    // SAFETY: each row has a rank, each rank has an example, and `sources` has a u32 for each row.
    unsafe { MINIMUM.run(ordered.stream, args) }?;
    Ok(Sources(sources))
}

pub fn sum(
    ordered: &mut OrderedRows,
    window: &Window,
    value: usize,
    frame: Frame,
    is_average: bool,
) -> TableResult<DeviceColumn> {
    let (stream, sums) = (ordered.stream, ordered.new_column(&window.result_type, true)?);
    let (args, valid) = (args_over(ordered, window, frame, &sums)?, ordered.valid_slots(Some(value))?);
    let (values, has_overflowed) = (ordered.table().flat_column(value)?, stream.filled::<u32>(1, 0)?);
    let width = fixed_width(&values.data_type)?;
    if width != sums.storage.stride() || width % 4 != 0 {
        return Err(invalid(format!("{} cannot be summed as {}", values.data_type, sums.data_type)));
    }

    let (aggregate, factor, limit) = match (decimal_parts(&values.data_type), decimal_parts(&sums.data_type)) {
        _ if values.data_type == DataType::Float64 => (&FLOAT_SUM, 1, i256::ZERO),
        (Some((precision, scale)), Some((result_precision, result_scale))) if is_average => {
            let more_digits = result_scale.abs_diff(scale);
            let bits = f64::from(precision + more_digits + DIGITS_FOR_ROWS) * 10f64.log2() + 1.0;
            let limit = i256::from_i128(10).wrapping_pow(result_precision.into()) - i256::ONE;
            (Aggregate::sum_of(width.max((bits / 8.0).ceil() as usize)), 10u32.pow(more_digits.into()), limit)
        }
        _ => (Aggregate::sum_of(width), 1, i256::from_i128(i64::MAX.into())),
    };
    let args = AggregateArgs {
        valid: valid.raw(),
        values: values.values.ptr(),
        validity: values.validity_ptr(),
        has_overflowed: has_overflowed.ptr(),
        limit: limbs(limit),
        average_factor: if is_average { factor } else { 0 },
        width: width as u32,
        ..args
    };
    // SAFETY: the values and the sums have `width` bytes a row, which is no more than the aggregate's value has.
    unsafe { aggregate.run(stream, args) }?;
    if is_average && stream.read::<u32>(has_overflowed.ptr())? != 0 {
        return Err(TableError::LeftToCpu("an average does not fit its type".into()));
    }
    Ok(sums)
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
