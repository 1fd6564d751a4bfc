//! Sums and the like, of frames and of groups. The launch plan of `kernels/window/aggregates.cuh` and `kernels/aggregate/totals.cuh`.

use std::ffi::CStr;
use std::iter::successors;
use std::ops::RangeInclusive;

use arrow::datatypes::{DataType, i256};

use super::column::{DeviceColumn, fixed_width};
use super::error::{TableError, TableResult, invalid};
use super::key::SortKey;
use super::order::{GroupedOrder, ValidSlots, rank_rows};
use crate::algorithm::tuning::{MAP_THREADS, TREE_FAN_OUT};
use crate::algorithm::{BitIndex, RawBitIndex, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct AggregateArgs {
    order: DevicePtr,
    frames: DevicePtr,
    groups: RawBitIndex,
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
    is_sample: u32,
    takes_root: u32,
    rows: u32,
    group_count: u32,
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
const VARIANCE: Aggregate =
    Aggregate::new([c"load_group_variance", c"build_group_variance", c"aggregate_group_variance"], 24);
/// That of floats, and then those of integers from the narrowest on.
const SUMS_OF_FRAMES: [Aggregate; 4] = [
    Aggregate::new([c"load_float_sum", c"build_float_sum", c"aggregate_float_sum"], 8),
    Aggregate::new([c"load_sum_64", c"build_sum_64", c"aggregate_sum_64"], 8),
    Aggregate::new([c"load_sum_128", c"build_sum_128", c"aggregate_sum_128"], 16),
    Aggregate::new([c"load_sum_256", c"build_sum_256", c"aggregate_sum_256"], 32),
];
const SUMS_OF_GROUPS: [Aggregate; 4] = [
    Aggregate::new([c"load_group_float_sum", c"build_group_float_sum", c"aggregate_group_float_sum"], 8),
    Aggregate::new([c"load_group_sum_64", c"build_group_sum_64", c"aggregate_group_sum_64"], 8),
    Aggregate::new([c"load_group_sum_128", c"build_group_sum_128", c"aggregate_group_sum_128"], 16),
    Aggregate::new([c"load_group_sum_256", c"build_group_sum_256", c"aggregate_group_sum_256"], 32),
];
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
        let (rows, is_of_groups) = (args.rows as usize, args.frames == DevicePtr::NULL);
        let lowest = if is_of_groups { rows.div_ceil(TREE_FAN_OUT) } else { rows };
        let levels: Vec<_> =
            successors(Some(lowest), |&size| (size > 1).then(|| size.div_ceil(TREE_FAN_OUT))).collect();
        let allocate = || stream.allocate::<u8>(levels.iter().sum::<usize>() * self.value_bytes);
        let tree = allocate()?;
        let prefixes = (!is_of_groups).then(allocate).transpose()?;
        let suffixes = (!is_of_groups).then(allocate).transpose()?;
        let mut args =
            AggregateArgs { tree: tree.ptr(), prefixes: (&prefixes).into(), suffixes: (&suffixes).into(), ..args };
        // SAFETY: by the caller's contract, and each buffer has all levels. The top one has no blocks to build.
        unsafe {
            stream.launch(&self.load, map_blocks(lowest), &args)?;
            if args.has_overflowed != DevicePtr::NULL && stream.read::<u32>(args.has_overflowed)? != 0 {
                return Ok(false);
            }
            for pair in levels.windows(2) {
                args.level_begin += args.level_size;
                args.level_size = pair[0] as u32;
                stream.launch(&self.build, map_blocks(pair[usize::from(is_of_groups)]), &args)?;
            }
            stream.launch(
                &self.aggregate,
                map_blocks(if is_of_groups { args.group_count as usize } else { rows }),
                &args,
            )?;
        }
        Ok(true)
    }
}

/// Stretches of an order's slots, each of which gets a result.
pub struct Totals<'a> {
    ordered: &'a GroupedOrder<'a>,
    args: AggregateArgs,
    sums: &'static [Aggregate; 4],
    results: usize,
}

impl<'a> Totals<'a> {
    /// A result for each row.
    ///
    /// # Safety
    /// `frames` has a segment of slots for each slot of the order, and `valid` is of this order.
    pub unsafe fn of_frames(ordered: &'a GroupedOrder, frames: DevicePtr, valid: &'a ValidSlots) -> Self {
        let args = AggregateArgs { frames, ..Self::args_over(ordered, valid) };
        Self { ordered, args, sums: &SUMS_OF_FRAMES, results: ordered.rows() }
    }

    /// A result for each group.
    ///
    /// # Safety
    /// Both indexes are of this order.
    pub unsafe fn of_groups(ordered: &'a GroupedOrder, groups: &'a BitIndex, members: &'a ValidSlots) -> Self {
        let args = AggregateArgs {
            groups: groups.raw(),
            group_count: groups.set_bits as u32,
            ..Self::args_over(ordered, members)
        };
        Self { ordered, args, sums: &SUMS_OF_GROUPS, results: groups.set_bits }
    }

    fn args_over(ordered: &GroupedOrder, valid: &ValidSlots) -> AggregateArgs {
        AggregateArgs {
            order: ordered.indices(),
            valid: valid.raw(),
            rows: ordered.rows() as u32,
            ..AggregateArgs::default()
        }
    }

    fn new_column(&self, data_type: &DataType, nullable: bool) -> TableResult<(DeviceColumn, AggregateArgs)> {
        let out = DeviceColumn::undefined(self.ordered.stream, data_type, self.results, nullable)?;
        let args = AggregateArgs { out: out.values.ptr(), out_validity: out.validity_ptr(), ..self.args };
        Ok((out, args))
    }

    fn check(&self, is_of_frames: bool) -> TableResult<()> {
        let suits = is_of_frames == (self.args.frames != DevicePtr::NULL);
        suits.then_some(()).ok_or_else(|| invalid("a function of frames was asked of groups, or the reverse"))
    }

    pub fn count_in_frames(&self) -> TableResult<DeviceColumn> {
        self.check(true)?;
        let (counts, args) = self.new_column(&DataType::Int64, false)?;
        // SAFETY: the index and the frames are of this order, and `counts` has 8 bytes for each row.
        unsafe { self.ordered.stream.launch(&COUNT_FRAMES, map_blocks(self.results), &args) }?;
        Ok(counts)
    }

    /// The row of each frame that comes first in the order of `value`, or the number of rows. Ranks stand in for values of any type.
    pub fn least_in_frames(&self, value: &SortKey) -> TableResult<DeviceColumn> {
        self.check(true)?;
        let ranks = rank_rows(self.ordered.stream, self.ordered.order.table(), value)?;
        let (rows, args) = self.new_column(&DataType::UInt32, false)?;
        let args = AggregateArgs { values: ranks.of_rows.ptr(), examples: ranks.examples.ptr(), ..args };
        // SAFETY: each row has a rank, each rank has an example, and the result has a u32 for each row.
        unsafe { MINIMUM.run(self.ordered.stream, args) }?;
        Ok(rows)
    }

    pub fn variance_in_groups(&self, value: usize, is_sample: bool, takes_root: bool) -> TableResult<DeviceColumn> {
        self.check(false)?;
        let values = self.ordered.table().flat_column(value)?;
        if values.data_type != DataType::Float64 {
            return Err(invalid("a variance is of doubles"));
        }
        let (variances, args) = self.new_column(&DataType::Float64, true)?;
        let args = AggregateArgs {
            values: values.values.ptr(),
            is_sample: is_sample.into(),
            takes_root: takes_root.into(),
            ..args
        };
        // SAFETY: the values and the variances are doubles.
        unsafe { VARIANCE.run(self.ordered.stream, args) }?;
        Ok(variances)
    }

    /// A decimal average may have up to nine more digits after the point.
    pub fn sum(&self, value: usize, result_type: &DataType, is_average: bool) -> TableResult<DeviceColumn> {
        let stream = self.ordered.stream;
        let (sums, args) = self.new_column(result_type, true)?;
        let values = self.ordered.table().flat_column(value)?;
        let [of_floats, of_integers @ ..] = self.sums;
        let width = fixed_width(&values.data_type)?;
        if width != sums.storage.stride() || width % 4 != 0 {
            return Err(invalid(format!("{} cannot be summed as {}", values.data_type, sums.data_type)));
        }
        let factor = 10u32.pow(scale_of(&sums.data_type).abs_diff(scale_of(&values.data_type)).into());
        let args = AggregateArgs {
            values: values.values.ptr(),
            validity: values.validity_ptr(),
            average_factor: if is_average { factor } else { 0 },
            width: width as u32,
            is_signed: (!values.data_type.is_unsigned_integer()).into(),
            ..args
        };
        if values.data_type == DataType::Float64 {
            // SAFETY: the values and the sums are doubles.
            unsafe { of_floats.run(stream, args) }?;
            return Ok(sums);
        }

        // The narrowest tree that the values allow is the fastest.
        let results = range_of(&sums.data_type)?;
        for aggregate in of_integers.iter().filter(|aggregate| aggregate.value_bytes >= width) {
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
}

/// The CPU reports the overflow, unless the query ends before it reaches that row.
pub fn check_overflow(stream: &Stream, has_overflowed: &DeviceBuffer) -> TableResult<()> {
    match stream.read::<u32>(has_overflowed.ptr())? {
        0 => Ok(()),
        _ => Err(TableError::LeftToCpu("a sum or an average does not fit its type".into())),
    }
}

/// The limbs of a `Widest` of `kernels/primitives/wide.cuh`.
pub fn limbs(value: i256) -> [u32; 8] {
    bytemuck::cast(value.to_le_bytes())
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

pub fn scale_of(data_type: &DataType) -> i8 {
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
