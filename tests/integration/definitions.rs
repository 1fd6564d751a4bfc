//! Orders, sums and quantiles as SQL defines them, for the references of windows and aggregates.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Float64Type, i256};

/// For each row, the number of distinct keys before its own.
pub fn dense_ranks(rows: usize, keys: &[(ArrayRef, SortOptions)]) -> Vec<usize> {
    let keys: Vec<_> = keys.iter().map(|(key, options)| make_comparator(key, key, *options).unwrap()).collect();
    let compare =
        |a: usize, b: usize| keys.iter().map(|key| key(a, b)).find(|it| it.is_ne()).unwrap_or(Ordering::Equal);
    let (mut order, mut ranks): (Vec<_>, _) = ((0..rows).collect(), vec![0; rows]);
    order.sort_by(|&a, &b| compare(a, b));
    order.windows(2).for_each(|pair| ranks[pair[1]] = ranks[pair[0]] + usize::from(compare(pair[0], pair[1]).is_ne()));
    ranks
}

/// Floats with `0.0` in place of `-0.0`, and any other array as it is.
pub fn with_one_zero(array: &ArrayRef) -> ArrayRef {
    if !array.data_type().is_floating() {
        return array.clone();
    }
    let (data, width) = (array.to_data(), array.data_type().primitive_width().unwrap());
    let mut bytes = data.buffers()[0].to_vec();
    for float in bytes.chunks_exact_mut(width).filter(|float| float[..width - 1].iter().all(|&byte| byte == 0)) {
        float[width - 1] = if float[width - 1] == 0x80 { 0 } else { float[width - 1] };
    }
    make_array(data.into_builder().buffers(vec![Buffer::from_slice_ref(bytes)]).build().unwrap())
}

/// The value of an integer, or the digits of a decimal.
pub fn integers(array: &ArrayRef) -> Vec<i256> {
    let (data, width) = (array.to_data(), array.data_type().primitive_width().unwrap());
    let extend = |bytes: &[u8]| {
        let is_negative = bytes[width - 1] >= 0x80 && !array.data_type().is_unsigned_integer();
        let mut wide = [if is_negative { 0xff } else { 0 }; 32];
        wide[..width].copy_from_slice(bytes);
        i256::from_le_bytes(wide)
    };
    data.buffers()[0][data.offset() * width..].chunks(width).take(array.len()).map(extend).collect()
}

/// Keeps the low bytes of each.
pub fn array_of_integers(values: &[Option<i256>], data_type: &DataType) -> ArrayRef {
    let width = data_type.primitive_width().unwrap();
    let bytes: Vec<u8> =
        values.iter().flat_map(|value| value.unwrap_or_default().to_le_bytes().into_iter().take(width)).collect();
    let data = ArrayData::builder(data_type.clone()).len(values.len()).add_buffer(Buffer::from_slice_ref(bytes));
    make_array(data.nulls(Some(values.iter().map(Option::is_some).collect())).build().unwrap())
}

pub fn scale(data_type: &DataType) -> u32 {
    use DataType::*;
    match *data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => scale as u32,
        _ => 0,
    }
}

pub fn floats(array: &ArrayRef) -> Vec<f64> {
    cast(array, &DataType::Float64).unwrap().as_primitive::<Float64Type>().values().to_vec()
}

/// The sum or the mean of each set of rows.
pub fn totals(values: &ArrayRef, sets: &[Vec<usize>], is_mean: bool, result_type: &DataType) -> ArrayRef {
    let divisor = |rows: &[usize]| if is_mean { rows.len() } else { 1 };
    if *result_type == DataType::Float64 {
        let values = floats(values);
        let total = |rows: &Vec<usize>| rows.iter().fold(0.0, |sum, &row| sum + values[row]) / divisor(rows) as f64;
        return Arc::new(Float64Array::from_iter(sets.iter().map(|rows| (!rows.is_empty()).then(|| total(rows)))));
    }
    let factor = i256::from_i128(10i128.pow(scale(result_type) - scale(values.data_type())));
    let values = integers(values);
    let total = |rows: &Vec<usize>| {
        let sum = rows.iter().map(|&row| values[row]).reduce(i256::wrapping_add)?;
        Some(sum * factor / i256::from_i128(divisor(rows) as i128))
    };
    array_of_integers(&sets.iter().map(total).collect::<Vec<_>>(), result_type)
}

/// Whether one of the `sums`, which are asked for in a wide type, does not fit the type that DataFusion gives it.
pub fn sums_overflow(summed: &DataType, sums: impl Fn(&DataType) -> ArrayRef) -> bool {
    use DataType::*;
    let of_digits = |digits: u8, most: u8| {
        let highest = i256::from_i128(10).wrapping_pow((digits + 10).min(most).into()) - i256::ONE;
        -highest..=highest
    };
    let fitting = match *summed {
        Int64 | Duration(_) => i256::from(i64::MIN)..=i256::from(i64::MAX),
        UInt64 => i256::ZERO..=i256::from_i128(u64::MAX.into()),
        Decimal32(digits, _) => of_digits(digits, 9),
        Decimal64(digits, _) => of_digits(digits, 18),
        Decimal128(digits, _) => of_digits(digits, 38),
        Decimal256(digits, _) => of_digits(digits, 76),
        _ => return false,
    };
    integers(&sums(&Decimal256(76, scale(summed) as i8))).iter().any(|sum| !fitting.contains(sum))
}

/// Of finite numbers. A decimal result is a median, which is rounded towards zero.
pub fn quantiles(values: &ArrayRef, sets: &[Vec<usize>], fraction: f64, result_type: &DataType) -> ArrayRef {
    let ranks = dense_ranks(values.len(), &[(values.clone(), SortOptions::default())]);
    let neighbours = sets.iter().map(|rows| {
        let mut rows = rows.clone();
        rows.sort_by_key(|&row| ranks[row]);
        let place = fraction * rows.len().checked_sub(1)? as f64;
        Some((rows[place.floor() as usize], rows[place.ceil() as usize], place.fract()))
    });
    if result_type.is_decimal() {
        let values = integers(values);
        let middles = neighbours.map(|it| it.map(|(low, high, _)| (values[low] + values[high]) / i256::from(2)));
        return array_of_integers(&middles.collect::<Vec<_>>(), result_type);
    }
    let values = floats(values);
    let between = |(low, high, weight): (usize, usize, f64)| match weight {
        0.5 => (values[low] + values[high]) / 2.0,
        _ => values[low] + (values[high] - values[low]) * weight,
    };
    cast(&neighbours.map(|it| it.map(between)).collect::<Float64Array>(), result_type).unwrap()
}

/// Floats that are computed may differ in their last bits. All else must be equal.
#[track_caller]
pub fn assert_agrees(actual: &ArrayRef, expected: &ArrayRef, is_computed: bool, context: &str) {
    let is_close = || {
        let (actual, expected) = (actual.as_primitive_opt::<Float64Type>()?, expected.as_primitive::<Float64Type>());
        let is_close = |pair: (Option<f64>, Option<f64>)| match pair {
            (Some(a), Some(b)) => (a - b).abs() <= 1e-12 * b.abs().max(1e3),
            (a, b) => a == b,
        };
        Some(actual.len() == expected.len() && actual.iter().zip(expected).all(is_close))
    };
    let agrees = actual.to_data() == expected.to_data() || (is_computed && is_close() == Some(true));
    assert!(agrees, "{context}: {actual:?} is not {expected:?}");
}
