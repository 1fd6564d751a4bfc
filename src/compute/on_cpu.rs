//! The stable order of rows on one core.

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use crate::table::{is_scalar, is_sortable};

/// With fewer rows, or a limit that is a smaller share of them, comparing the arrays is faster than converting them.
const MIN_RADIX_ROWS: usize = 256;
const MIN_LIMIT_SHARE: usize = 16;
/// The digits are looked for among so many of a row's first bytes.
const SEARCHED_BYTES: usize = 64;
const DIGITS: usize = size_of::<u64>();

pub fn order(keys: &[SortColumn], rows: usize, limit: Option<usize>) -> Result<UInt32Array, ArrowError> {
    let (numbers, limit) = (row_numbers(rows)?, limit.unwrap_or(rows).min(rows));
    let suits_radix = rows >= MIN_RADIX_ROWS && limit >= rows / MIN_LIMIT_SHARE;
    let mut order = match suits_radix && keys.iter().all(|key| is_sortable(key.values.data_type())) {
        true => by_radix(keys, numbers)?,
        false => by_comparison(keys, numbers, limit)?,
    };
    order.truncate(limit);
    order.shrink_to_fit();
    Ok(order.into())
}

pub fn row_numbers(rows: usize) -> Result<Vec<u32>, ArrowError> {
    let too_many = |_| ArrowError::InvalidArgumentError(format!("{rows} rows are more than 32-bit indices can number"));
    Ok((0..u32::try_from(rows).map_err(too_many)?).collect())
}

/// It selects the first `limit` rows, and sorts only those.
fn by_comparison(keys: &[SortColumn], mut order: Vec<u32>, limit: usize) -> Result<Vec<u32>, ArrowError> {
    let comparator = LexicographicalComparator::try_new(keys)?;
    let compare = |a: &u32, b: &u32| comparator.compare(*a as usize, *b as usize).then(a.cmp(b));
    if limit < order.len() {
        order.select_nth_unstable_by(limit, compare);
    }
    order[..limit].sort_by(compare);
    Ok(order)
}

/// Each row as bytes that order as it does. None is the start of another.
fn to_rows(keys: &[SortColumn]) -> Result<Rows, ArrowError> {
    let field =
        |key: &SortColumn| SortField::new_with_options(key.values.data_type().clone(), key.options.unwrap_or_default());
    let arrays: Vec<_> = keys.iter().map(|key| key.values.clone()).collect();
    RowConverter::new(keys.iter().map(field).collect())?.convert_columns(&arrays)
}

/// Sorts by the first eight bytes in which any rows differ, and then compares the rows that still tie.
fn by_radix(keys: &[SortColumn], numbers: Vec<u32>) -> Result<Vec<u32>, ArrowError> {
    // Strings are dear to convert, and after numbers they seldom decide.
    let scalars = keys.iter().take_while(|key| is_scalar(key.values.data_type())).count();
    let converted = if scalars == 0 { keys.len() } else { scalars };
    let rows = to_rows(&keys[..converted])?;
    let (first, mut differences, mut longest) = (rows.row(0).data(), [0; SEARCHED_BYTES], 0);
    let first: [u8; SEARCHED_BYTES] = std::array::from_fn(|position| first.get(position).copied().unwrap_or(0));
    for row in rows.iter().map(|row| row.data()) {
        differences.iter_mut().zip(row.iter().zip(first)).for_each(|(seen, (byte, of_first))| *seen |= byte ^ of_first);
        longest = longest.max(row.len());
    }
    // A row that has ended has differed before from those that go on, so what stands for its bytes does not matter.
    let positions: Vec<_> = (0..SEARCHED_BYTES).filter(|&position| differences[position] != 0).collect();
    let digits = &positions[..positions.len().min(DIGITS)];
    let word = |row: &[u8]| {
        digits.iter().fold(0, |word, &position| word << 8 | u64::from(row.get(position).copied().unwrap_or(0)))
    };
    let mut pairs: Vec<(u64, u32)> = rows.iter().map(|row| word(row.data())).zip(numbers).collect();

    if !pairs.is_sorted_by_key(|pair| pair.0) {
        radix_sort(&mut pairs, digits.len());
    }
    if positions.len() > DIGITS || longest > SEARCHED_BYTES || converted < keys.len() {
        let others = LexicographicalComparator::try_new(&keys[converted..])?;
        let compare = |a: usize, b: usize| rows.row(a).cmp(&rows.row(b)).then_with(|| others.compare(a, b));
        pairs.chunk_by_mut(|a, b| a.0 == b.0).for_each(|tied| tied.sort_by(|a, b| compare(a.1 as usize, b.1 as usize)));
    }
    Ok(pairs.into_iter().map(|pair| pair.1).collect())
}

/// By so many of each word's lowest bytes, stably.
fn radix_sort(pairs: &mut Vec<(u64, u32)>, bytes: usize) {
    let mut sorted = pairs.clone();
    for shift in (0..bytes).map(|byte| 8 * byte) {
        let (digit, mut starts) = (|word: u64| usize::from((word >> shift) as u8), [0; 257]);
        pairs.iter().for_each(|pair| starts[digit(pair.0) + 1] += 1);
        (1..starts.len()).for_each(|bin| starts[bin] += starts[bin - 1]);
        for &pair in pairs.iter() {
            sorted[starts[digit(pair.0)]] = pair;
            starts[digit(pair.0)] += 1;
        }
        std::mem::swap(pairs, &mut sorted);
    }
}
