//! Joins on the CPU. The right rows of each key are sorted by time, and each left row searches those of its own.

use std::collections::HashMap;
use std::hash::BuildHasher;

use datafusion::arrow::array::{
    Array, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch, new_null_array,
};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use foldhash::fast::FixedState;
use rayon::prelude::*;

use super::side::{Keyed, Sides, batch_of};
use crate::table::AsOfSearch;

/// Keys are dealt to so many hash tables, which are built at the same time.
const SHARDS: usize = 64;
/// So many searches take their steps in turn, so that their waits for memory overlap.
const SEARCHES_AT_ONCE: usize = 256;

/// A right row's batch, and its row there.
type Place = (u32, u32);
type Entry<T> = (T, Place);
type Shard<'a, T> = HashMap<&'a [u8], Vec<Entry<T>>, FixedState>;

/// The right side's columns for each left batch.
pub fn find(sides: &Sides, search: &AsOfSearch) -> Result<Vec<RecordBatch>> {
    match sides.left[0].times.data_type() {
        DataType::Int64 => find_by::<Int64Type>(sides, search),
        DataType::Float64 => find_by::<Float64Type>(sides, search),
        _ => find_by::<Decimal128Type>(sides, search),
    }
}

fn find_by<T: ArrowPrimitiveType<Native: Time>>(sides: &Sides, search: &AsOfSearch) -> Result<Vec<RecordBatch>> {
    let converter =
        RowConverter::new(sides.left[0].keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
    let right =
        sides.right.par_iter().map(|batch| Hashable::<T>::new(batch, &converter)).collect::<Result<Vec<_>>>()?;
    let tolerance = search.tolerance.as_ref().map(|it| it.as_primitive::<T>().value(0));
    let index = Index { shards: shards_of(&right), search, tolerance };
    sides.left.par_iter().map(|batch| gather(sides, &index.matches(&Hashable::<T>::new(batch, &converter)?))).collect()
}

fn gather(sides: &Sides, matches: &[Option<Place>]) -> Result<RecordBatch> {
    let place = |(batch, row): Place| (batch as usize, row as usize);
    let places: Vec<_> = matches.iter().map(|it| it.map_or((sides.right.len(), 0), place)).collect();
    // Arrow is much faster if it sees no array with a null.
    let needs_null = matches.is_empty() || matches.contains(&None);
    let columns = sides.found.fields().iter().enumerate().map(|(column, field)| {
        let null = needs_null.then(|| new_null_array(field.data_type(), 1));
        let arrays = sides.right.iter().map(|batch| batch.rows.column(column)).chain(&null);
        interleave(&arrays.map(AsRef::as_ref).collect::<Vec<_>>(), &places)
    });
    batch_of(&sides.found, columns.collect::<Result<_, _>>()?, matches.len())
}

/// The same as `TimeType::distance`.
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

/// A batch whose keys are bytes.
struct Hashable<'a, T: ArrowPrimitiveType> {
    times: &'a PrimitiveArray<T>,
    keys: Option<Rows>,
}

impl<'a, T: ArrowPrimitiveType> Hashable<'a, T> {
    fn new(batch: &'a Keyed, converter: &RowConverter) -> Result<Self> {
        let keys = (!batch.keys.is_empty()).then(|| converter.convert_columns(&batch.keys)).transpose()?;
        Ok(Self { times: batch.times.as_primitive(), keys })
    }

    fn key(&self, row: usize) -> &[u8] {
        self.keys.as_ref().map_or(&[], |keys| keys.row(row).data())
    }

    /// `None` for a row that matches nothing.
    fn shard(&self, row: usize) -> Option<usize> {
        // The tables have another seed, so the keys of one shard still spread over its table.
        self.times.is_valid(row).then(|| FixedState::with_seed(1).hash_one(self.key(row)) as usize % SHARDS)
    }
}

fn shards_of<'a, T: ArrowPrimitiveType>(right: &'a [Hashable<T>]) -> Vec<Shard<'a, T::Native>> {
    let deal = |batch: &Hashable<T>| {
        let mut rows = vec![Vec::new(); SHARDS];
        (0..batch.times.len())
            .for_each(|row| batch.shard(row).into_iter().for_each(|shard| rows[shard].push(row as u32)));
        rows
    };
    let dealt: Vec<_> = right.par_iter().map(deal).collect();
    let build = |shard: usize| {
        let mut groups = Shard::default();
        for ((batch, dealt), number) in right.iter().zip(&dealt).zip(0..) {
            let key = |&row: &u32| batch.key(row as usize);
            for rows in dealt[shard].chunk_by(|a, b| batch.keys.is_none() || key(a) == key(b)) {
                let entries = rows.iter().map(|&row| (batch.times.value(row as usize), (number, row)));
                groups.entry(key(&rows[0])).or_default().extend(entries);
            }
        }
        let by_time = |a: &Entry<T::Native>, b: &Entry<T::Native>| a.0.compare(b.0).then(a.1.cmp(&b.1));
        groups.par_iter_mut().for_each(|(_, entries)| entries.par_sort_unstable_by(by_time));
        groups
    };
    (0..SHARDS).into_par_iter().map(build).collect()
}

struct Index<'a, T> {
    shards: Vec<Shard<'a, T>>,
    search: &'a AsOfSearch,
    tolerance: Option<T>,
}

impl<T: Time> Index<'_, T> {
    fn matches(&self, left: &Hashable<impl ArrowPrimitiveType<Native = T>>) -> Vec<Option<Place>> {
        let AsOfSearch { looks_back, looks_ahead, allows_exact_matches, .. } = *self.search;
        let group = |row| {
            left.shard(row).and_then(|shard| self.shards[shard].get(left.key(row))).map_or(&[][..], Vec::as_slice)
        };
        let mut matches = Vec::with_capacity(left.times.len());
        for times in left.times.values().chunks(SEARCHES_AT_ONCE) {
            let groups: Vec<_> = (matches.len()..).take(times.len()).map(group).collect();
            let back = looks_back.then(|| ranks(&groups, times, allows_exact_matches));
            let ahead = looks_ahead.then(|| ranks(&groups, times, !allows_exact_matches));
            matches.extend(groups.iter().zip(times).enumerate().map(|(index, (group, &time))| {
                let back =
                    back.as_ref().and_then(|ranks| group[..ranks[index]].last()).map(|it| (time.since(it.0), it.1));
                let ahead = ahead.as_ref().and_then(|ranks| group.get(ranks[index])).map(|it| (it.0.since(time), it.1));
                let (distance, place) = back.into_iter().chain(ahead).min_by(|a, b| a.0.compare(b.0))?;
                self.tolerance.is_none_or(|tolerance| distance.is_le(tolerance)).then_some(place)
            }));
        }
        matches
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
