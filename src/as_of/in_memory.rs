//! Matches rows that are in memory, on the CPU. The right rows of each key are sorted by time, and each left row searches those of its own.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch, UInt64Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::ExprSchemable;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use foldhash::fast::FixedState;
use rayon::prelude::*;

use super::matching::{Matching, Strategy};

/// Keys are dealt to so many hash tables, which are built at the same time.
const SHARDS: usize = 64;
/// So many searches take their steps in turn, so that their waits for memory overlap.
const SEARCHES_AT_ONCE: usize = 256;

/// A right row's time and number.
type Entry<T> = (T, u64);
type Shard<'a, T> = HashMap<&'a [u8], Vec<Entry<T>>, FixedState>;

pub fn match_rows(
    matching: &Matching,
    schemas: [&DFSchema; 2],
    sides: [&[RecordBatch]; 2],
) -> Result<Vec<UInt64Array>> {
    match matching.time_type.number {
        DataType::Int64 => match_by::<Int64Type>(matching, schemas, sides),
        DataType::Float64 => match_by::<Float64Type>(matching, schemas, sides),
        _ => match_by::<Decimal128Type>(matching, schemas, sides),
    }
}

/// The same as [`TimeType::distance`](super::times::TimeType::distance).
trait Time: ArrowNativeTypeOp {
    fn since(self, earlier: Self) -> Self;
}

impl Time for i64 {
    fn since(self, earlier: Self) -> Self {
        Self::MIN.wrapping_add_unsigned(self.abs_diff(earlier))
    }
}

impl Time for f64 {
    fn since(self, earlier: Self) -> Self {
        if self == earlier { 0.0 } else { self - earlier }
    }
}

impl Time for i128 {
    fn since(self, earlier: Self) -> Self {
        self.saturating_sub(earlier)
    }
}

/// The times and keys of a batch.
struct Keyed<T: ArrowPrimitiveType> {
    times: PrimitiveArray<T>,
    keys: Option<Rows>,
    /// The rows that can match nothing.
    nulls: Option<NullBuffer>,
}

impl<T: ArrowPrimitiveType> Keyed<T> {
    /// The time is the last of the `columns`.
    fn new(batch: &RecordBatch, columns: &[Arc<dyn PhysicalExpr>], converter: &RowConverter) -> Result<Self> {
        let columns = columns.iter().map(|column| column.evaluate(batch)?.into_array(batch.num_rows()));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let nulls =
            columns.iter().fold(None, |nulls, it| NullBuffer::union(nulls.as_ref(), it.logical_nulls().as_ref()));
        let (keys, time) = columns.split_at(columns.len() - 1);
        let keys = (!keys.is_empty()).then(|| converter.convert_columns(keys)).transpose()?;
        Ok(Self { times: time[0].as_primitive().clone(), keys, nulls })
    }

    fn key(&self, row: usize) -> &[u8] {
        self.keys.as_ref().map_or(&[], |keys| keys.row(row).data())
    }

    fn shard(&self, row: usize) -> Option<usize> {
        let can_match = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        // The tables have another seed, so the keys of one shard still spread over its table.
        can_match.then(|| FixedState::with_seed(1).hash_one(self.key(row)) as usize % SHARDS)
    }
}

fn match_by<T: ArrowPrimitiveType<Native: Time>>(
    matching: &Matching,
    schemas: [&DFSchema; 2],
    sides: [&[RecordBatch]; 2],
) -> Result<Vec<UInt64Array>> {
    let fields = matching.keys.iter().map(|[key, _]| key.get_type(schemas[0]).map(SortField::new));
    let converter = RowConverter::new(fields.collect::<Result<_>>()?)?;
    let [left, right] = [0, 1].map(|side| {
        let columns = matching.keys.iter().chain([&matching.times]);
        let columns =
            columns.map(|it| create_physical_expr(&it[side], schemas[side], &Default::default(), &Default::default()));
        columns.collect::<Result<Vec<_>>>()
    });
    let (left, right) = (left?, right?);
    let right =
        sides[1].par_iter().map(|batch| Keyed::<T>::new(batch, &right, &converter)).collect::<Result<Vec<_>>>()?;
    let tolerance = matching.tolerance.as_ref().map(|it| it.to_array()).transpose()?;
    let index =
        Index { shards: shards_of(&right), matching, tolerance: tolerance.map(|it| it.as_primitive::<T>().value(0)) };
    sides[0].par_iter().map(|batch| Ok(index.matches(&Keyed::<T>::new(batch, &left, &converter)?))).collect()
}

fn shards_of<T: ArrowPrimitiveType>(right: &[Keyed<T>]) -> Vec<Shard<'_, T::Native>> {
    let deal = |batch: &Keyed<T>| {
        let mut rows = vec![Vec::new(); SHARDS];
        (0..batch.times.len()).for_each(|row| batch.shard(row).into_iter().for_each(|shard| rows[shard].push(row)));
        rows
    };
    let dealt: Vec<_> = right.par_iter().map(deal).collect();
    let build = |shard: usize| {
        let (mut groups, mut first_row) = (Shard::default(), 0);
        for (batch, dealt) in right.iter().zip(&dealt) {
            let entry = |&row: &usize| (batch.times.value(row), (first_row + row) as u64);
            for rows in dealt[shard].chunk_by(|&a, &b| batch.keys.is_none() || batch.key(a) == batch.key(b)) {
                groups.entry(batch.key(rows[0])).or_default().extend(rows.iter().map(entry));
            }
            first_row += batch.times.len();
        }
        let by_time = |a: &Entry<T::Native>, b: &Entry<T::Native>| a.0.compare(b.0).then(a.1.cmp(&b.1));
        groups.par_iter_mut().for_each(|(_, entries)| entries.par_sort_unstable_by(by_time));
        groups
    };
    (0..SHARDS).into_par_iter().map(build).collect()
}

struct Index<'a, T> {
    shards: Vec<Shard<'a, T>>,
    matching: &'a Matching,
    tolerance: Option<T>,
}

impl<T: Time> Index<'_, T> {
    fn matches(&self, left: &Keyed<impl ArrowPrimitiveType<Native = T>>) -> UInt64Array {
        let Matching { strategy, allows_exact_matches, .. } = *self.matching;
        let mut matches = UInt64Array::builder(left.times.len());
        for (chunk, times) in left.times.values().chunks(SEARCHES_AT_ONCE).enumerate() {
            let group = |row| {
                left.shard(row).and_then(|shard| self.shards[shard].get(left.key(row))).map_or(&[][..], Vec::as_slice)
            };
            let groups: Vec<_> = (chunk * SEARCHES_AT_ONCE..).take(times.len()).map(group).collect();
            let back = (strategy != Strategy::Forward).then(|| ranks(&groups, times, allows_exact_matches));
            let ahead = (strategy != Strategy::Backward).then(|| ranks(&groups, times, !allows_exact_matches));
            matches.extend(groups.iter().zip(times).enumerate().map(|(index, (group, &time))| {
                let back =
                    back.as_ref().and_then(|ranks| group[..ranks[index]].last()).map(|it| (time.since(it.0), it.1));
                let ahead = ahead.as_ref().and_then(|ranks| group.get(ranks[index])).map(|it| (it.0.since(time), it.1));
                let (distance, row) = back.into_iter().chain(ahead).min_by(|a, b| a.0.compare(b.0))?;
                self.tolerance.is_none_or(|tolerance| distance.is_le(tolerance)).then_some(row)
            }));
        }
        matches.finish()
    }
}

/// For each time, how many entries of its group are before it, and perhaps at it.
fn ranks<T: Time>(groups: &[&[Entry<T>]], times: &[T], counts_equal: bool) -> Vec<usize> {
    let mut ranks = vec![0; groups.len()];
    let longest = groups.iter().map(|group| group.len()).max().unwrap_or(0);
    for step in (0..usize::BITS - longest.leading_zeros()).rev().map(|bit| 1 << bit) {
        for ((rank, group), &time) in ranks.iter_mut().zip(groups).zip(times) {
            let counts = group.get(*rank + step - 1).is_some_and(|it| (it.0 < time) | (counts_equal & (it.0 == time)));
            *rank += std::hint::select_unpredictable(counts, step, 0);
        }
    }
    ranks
}
