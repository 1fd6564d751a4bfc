//! Aggregates as SQL defines them, one group at a time. Nothing here is shared with the plugin or DataFusion's accumulators.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, cast, take};
use datafusion::arrow::datatypes::{DataType, Field};

use crate::definitions::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    Variance { is_sample: bool, takes_root: bool },
    Median,
    Continuous(f64),
    Discrete(f64),
    Mode,
    Nth(i64),
    List,
    Text(&'static str),
}

pub struct Aggregate {
    pub function: Function,
    pub value: ArrayRef,
    /// Where rows tie in it, the function must not depend on their order.
    pub order_by: Vec<(ArrayRef, SortOptions)>,
    pub skips_nulls: bool,
    pub is_distinct: bool,
    pub filter: Option<BooleanArray>,
}

/// The rows of each group, in the order of the groups' first rows.
pub fn groups(rows: usize, keys: &[ArrayRef]) -> Vec<Vec<usize>> {
    let keys: Vec<_> = keys.iter().map(|key| (with_one_zero(key), SortOptions::default())).collect();
    let ranks = dense_ranks(rows, &keys);
    let of_rank = |rank| (0..rows).filter(|&row| ranks[row] == rank).collect::<Vec<_>>();
    let mut groups: Vec<_> = (0..=ranks.iter().copied().max().unwrap()).map(of_rank).collect();
    groups.sort();
    groups
}

pub fn picks(values: &ArrayRef, rows: impl Iterator<Item = Option<usize>>) -> ArrayRef {
    take(values, &rows.map(|row| row.map(|row| row as u32)).collect::<UInt32Array>(), None).unwrap()
}

impl Aggregate {
    pub fn overflows(&self, groups: &[Vec<usize>]) -> bool {
        self.function == Function::Sum && sums_overflow(self.value.data_type(), |wide| self.evaluate(groups, wide))
    }

    /// Whether the result is a float whose last bits depend on the order of the arithmetic.
    pub fn is_rounded(&self) -> bool {
        matches!(self.function, Function::Variance { .. } | Function::Continuous(_))
    }

    pub fn evaluate(&self, groups: &[Vec<usize>], result_type: &DataType) -> ArrayRef {
        use Function::*;
        let merges_zeros = self.is_distinct || self.function == Mode;
        let value = &if merges_zeros { with_one_zero(&self.value) } else { self.value.clone() };
        let is_descending = self.order_by.first().is_some_and(|(_, options)| options.descending);
        let ranks = || dense_ranks(value.len(), &[(value.clone(), SortOptions::default())]);
        let ranks = if merges_zeros || matches!(self.function, Min | Max) { ranks() } else { Vec::new() };
        let sets: Vec<_> = groups.iter().map(|rows| self.members(rows, &ranks)).collect();
        let pick = |of: &dyn Fn(&[usize]) -> Option<&usize>| picks(value, sets.iter().map(|rows| of(rows).copied()));
        match self.function {
            Count => Arc::new(Int64Array::from_iter_values(sets.iter().map(|rows| rows.len() as i64))),
            Sum | Avg => totals(value, &sets, self.function == Avg, result_type),
            Min => pick(&|rows| rows.iter().min_by_key(|&&row| ranks[row])),
            Max => pick(&|rows| rows.iter().max_by_key(|&&row| ranks[row])),
            Variance { is_sample, takes_root } => {
                let values = floats(value);
                let variance = |rows: &Vec<usize>| {
                    let freedom = rows.len().checked_sub(is_sample.into()).filter(|&freedom| freedom > 0)?;
                    let mean = rows.iter().map(|&row| values[row]).sum::<f64>() / rows.len() as f64;
                    let variance = rows.iter().map(|&row| (values[row] - mean).powi(2)).sum::<f64>() / freedom as f64;
                    Some(if takes_root { variance.sqrt() } else { variance })
                };
                Arc::new(sets.iter().map(variance).collect::<Float64Array>())
            }
            Median => quantiles(value, &sets, 0.5, result_type),
            Continuous(fraction) => {
                quantiles(value, &sets, if is_descending { 1.0 - fraction } else { fraction }, result_type)
            }
            Discrete(fraction) => pick(&|rows| {
                rows.iter()
                    .zip(1..)
                    .find(|&(_, seen)| f64::from(seen) >= fraction * rows.len() as f64)
                    .map(|(row, _)| row)
            }),
            Mode => pick(&|rows| {
                let count = |row: usize| rows.iter().filter(|&&other| ranks[other] == ranks[row]).count();
                let most = rows.iter().map(|&row| count(row)).max()?;
                rows.iter().find(|&&row| count(row) == most)
            }),
            Nth(n @ 1..) => pick(&|rows| rows.get(n as usize - 1)),
            Nth(n) => pick(&|rows| rows.iter().nth_back(n.unsigned_abs() as usize - 1)),
            List => {
                let items = picks(value, sets.iter().flatten().copied().map(Some));
                let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
                let nulls = sets.iter().map(|rows| !rows.is_empty()).collect();
                Arc::new(ListArray::new(
                    item,
                    OffsetBuffer::from_lengths(sets.iter().map(Vec::len)),
                    items,
                    Some(nulls),
                ))
            }
            Text(separator) => {
                let strings = cast(value, &DataType::Utf8).unwrap();
                let text = |rows: &Vec<usize>| {
                    let parts: Vec<_> = rows.iter().map(|&row| strings.as_string::<i32>().value(row)).collect();
                    (!rows.is_empty()).then(|| parts.join(separator))
                };
                Arc::new(sets.iter().map(text).collect::<LargeStringArray>())
            }
        }
    }

    /// The rows of a group that count, in order. `ranks` are those of the values.
    fn members(&self, rows: &[usize], ranks: &[usize]) -> Vec<usize> {
        let (nulls, order) = (self.value.logical_nulls(), dense_ranks(self.value.len(), &self.order_by));
        let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let passes = |row: usize| self.filter.as_ref().is_none_or(|it| it.is_valid(row) && it.value(row));
        let mut rows: Vec<_> =
            rows.iter().copied().filter(|&row| passes(row) && (is_valid(row) || !self.skips_nulls)).collect();
        if self.is_distinct {
            rows.sort_by_key(|&row| ranks[row]);
            rows.dedup_by_key(|row| ranks[*row]);
        }
        rows.sort_by_key(|&row| order[row]);
        rows
    }
}
