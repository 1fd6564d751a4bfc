//! Window functions as SQL defines them, one row at a time. Nothing here is shared with the plugin or DataFusion's windows.

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::arrow::datatypes::{DataType, Float64Type, i256};

use crate::definitions::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Units {
    Rows,
    Groups,
    Range,
}

/// Each end is a signed distance from the current row, or `None` if it is unbounded.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub units: Units,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Function {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(usize),
    Lead(i64),
    Nth(i64),
    Count,
    Sum,
    Avg,
    Min,
    Max,
    Median,
    Percentile(f64),
}

pub struct Window {
    pub partition_by: Vec<ArrayRef>,
    pub order_by: Vec<(ArrayRef, SortOptions)>,
    pub frame: Frame,
    pub function: Function,
    pub value: ArrayRef,
    /// An array of one value.
    pub default: ArrayRef,
    pub ignore_nulls: bool,
    pub is_distinct: bool,
    pub filter: Option<BooleanArray>,
}

/// One row, within its partition.
struct Place<'a> {
    /// The partition's rows, in order.
    rows: &'a [usize],
    /// For each of those, the number of its peer group.
    groups: &'a [usize],
    index: usize,
}

impl Window {
    /// Whether some frame's sum does not fit the type that DataFusion gives it.
    pub fn overflows(&self) -> bool {
        matches!(self.function, Function::Sum) && sums_overflow(self.value.data_type(), |wide| self.evaluate(wide))
    }

    /// By row. Where rows tie, the function must not depend on their order.
    pub fn evaluate(&self, result_type: &DataType) -> ArrayRef {
        use Function::*;
        let is_peer = |place: &Place, index: usize| place.groups[index] == place.groups[place.index];
        let rank = |place: &Place| (0..).position(|index| is_peer(place, index)).unwrap();
        let whole = |of: &dyn Fn(&Place) -> usize| self.collect::<_, UInt64Array>(|place| Some(of(place) as u64 + 1));
        let fraction = |of: &dyn Fn(&Place) -> (usize, usize)| {
            self.collect::<_, Float64Array>(|place| Some(of(place)).map(|(part, all)| part as f64 / all as f64))
        };
        let (nulls, in_frame) = (self.value.logical_nulls(), self.frame_test());
        let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let counts = |row: &usize| !self.ignore_nulls || is_valid(*row);
        let framed = |place: &Place| -> Vec<usize> {
            (0..place.rows.len()).filter(|&other| in_frame(place, other)).map(|other| place.rows[other]).collect()
        };
        let ranked = if self.is_distinct { with_one_zero(&self.value) } else { self.value.clone() };
        let value_ranks = || dense_ranks(ranked.len(), &[(ranked.clone(), SortOptions::default())]);
        let value_ranks =
            if self.is_distinct || matches!(self.function, Min | Max) { value_ranks() } else { Vec::new() };
        let aggregated = |place: &Place| {
            let passes = |row: usize| self.filter.as_ref().is_none_or(|it| it.is_valid(row) && it.value(row));
            let mut rows: Vec<_> = framed(place).into_iter().filter(|&row| is_valid(row) && passes(row)).collect();
            if self.is_distinct {
                rows.sort_by_key(|&row| value_ranks[row]);
                rows.dedup_by_key(|row| value_ranks[*row]);
            }
            rows
        };
        let taken = |source: &dyn Fn(&Place) -> Option<usize>| {
            let sources = self.for_each_row(|place| source(place).unwrap_or(self.value.len()) as u32);
            take(&concat(&[&self.value, &self.default]).unwrap(), &UInt32Array::from(sources), None).unwrap()
        };
        let nth = |rows: &[usize], n: i64| match n {
            1.. => rows.iter().copied().filter(counts).nth(n as usize - 1),
            _ => rows.iter().copied().filter(counts).nth_back(n.unsigned_abs() as usize - 1),
        };

        match self.function {
            RowNumber => whole(&|place| place.index),
            Rank => whole(&rank),
            DenseRank => whole(&|place| place.groups[place.index]),
            PercentRank => fraction(&|place| (rank(place), (place.rows.len() - 1).max(1))),
            CumeDist => fraction(&|place| {
                (place.groups.iter().filter(|&&group| group <= place.groups[place.index]).count(), place.rows.len())
            }),
            Ntile(buckets) => whole(&|place| {
                // Dealing the rows like cards gives the sizes.
                let mut dealt: Vec<_> = (0..place.rows.len()).map(|card| card % buckets).collect();
                dealt.sort();
                dealt[place.index]
            }),
            Lead(0) => taken(&|place| Some(place.rows[place.index])),
            Lead(steps @ 1..) => taken(&|place| nth(&place.rows[place.index + 1..], steps)),
            Lead(steps) => taken(&|place| nth(&place.rows[..place.index], steps)),
            Nth(n) => taken(&|place| nth(&framed(place), n)),
            Min => taken(&|place| aggregated(place).into_iter().min_by_key(|&row| value_ranks[row])),
            Max => taken(&|place| aggregated(place).into_iter().max_by_key(|&row| value_ranks[row])),
            Count => self.collect::<_, Int64Array>(|place| Some(aggregated(place).len() as i64)),
            Sum | Avg => totals(&self.value, &self.for_each_row(aggregated), matches!(self.function, Avg), result_type),
            Median => quantiles(&self.value, &self.for_each_row(aggregated), 0.5, result_type),
            Percentile(fraction) => quantiles(&self.value, &self.for_each_row(aggregated), fraction, result_type),
        }
    }

    /// Says whether the row at an index of the partition is in the frame of the one at the place.
    fn frame_test(&self) -> impl Fn(&Place, usize) -> bool {
        let Frame { units, start, end } = self.frame;
        let has_offset = units == Units::Range && [start, end].iter().flatten().any(|&offset| offset != 0);
        let key = self.order_by.first().filter(|_| has_offset).cloned();
        let key = key.map(|(array, options)| match array.as_primitive_opt::<Float64Type>() {
            // The drawn floats are whole quarters.
            Some(floats) => {
                (floats.values().iter().map(|it| i256::from_i128((it * 4.0) as i128)).collect(), 4, array, options)
            }
            None => (integers(&array), 10i128.pow(scale(array.data_type())), array, options),
        });
        move |place, other| {
            let (row, other_row) = (place.rows[place.index], place.rows[other]);
            let compare_with = |offset: i64| match &key {
                _ if units == Units::Rows => (other as i64 - place.index as i64).cmp(&offset),
                Some((values, one, array, options)) if array.is_valid(row) && array.is_valid(other_row) => {
                    let distance: i256 = values[other_row] - values[row];
                    (if options.descending { -distance } else { distance })
                        .cmp(&i256::from_i128(one * i128::from(offset)))
                }
                _ if units == Units::Range => place.groups[other].cmp(&place.groups[place.index]),
                _ => (place.groups[other] as i64 - place.groups[place.index] as i64).cmp(&offset),
            };
            start.is_none_or(|start| compare_with(start).is_ge()) && end.is_none_or(|end| compare_with(end).is_le())
        }
    }

    fn collect<T: Clone + Default, A: Array + FromIterator<T> + 'static>(&self, of: impl Fn(&Place) -> T) -> ArrayRef {
        std::sync::Arc::new(A::from_iter(self.for_each_row(of)))
    }

    fn for_each_row<T: Clone + Default>(&self, of: impl Fn(&Place) -> T) -> Vec<T> {
        let count = self.value.len();
        let keys: Vec<_> = self.partition_by.iter().map(|key| (with_one_zero(key), SortOptions::default())).collect();
        let order_by: Vec<_> = self.order_by.iter().map(|(key, options)| (with_one_zero(key), *options)).collect();
        let (partitions, peers) = (dense_ranks(count, &keys), dense_ranks(count, &order_by));
        let (mut order, mut results): (Vec<_>, _) = ((0..count).collect(), vec![T::default(); count]);
        order.sort_by_key(|&row| (partitions[row], peers[row]));
        for rows in order.chunk_by(|&a, &b| partitions[a] == partitions[b]) {
            let groups = rows.chunk_by(|&a, &b| peers[a] == peers[b]).enumerate();
            let groups: Vec<_> = groups.flat_map(|(number, peers)| vec![number; peers.len()]).collect();
            (0..rows.len()).for_each(|index| results[rows[index]] = of(&Place { rows, groups: &groups, index }));
        }
        results
    }
}
