//! Stock's windows select a median or a percentile anew for each row, and with [the faults](super::aggregates) of its aggregates.
//!
//! Here a frame's values stand in two sorted halves, which meet at the quantile. So a row costs a few steps in each.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};

use super::aggregates::quantile_of;
use super::frame_aggregate::FrameAggregate;
use crate::table::quantile::{Interpolated, OverInterpolated, Quantile};

/// `None` unless the function is one of the two.
pub fn accumulator(function: &AggregateUDF, args: &AccumulatorArgs) -> Option<Box<dyn Accumulator>> {
    let data_type = args.expr_fields.first()?.data_type();
    Definition {
        quantile: quantile_of(function, args.exprs)?,
        is_distinct: args.is_distinct,
        data_type: data_type.clone(),
    }
    .over_type(data_type)
}

#[derive(Debug)]
struct Definition {
    quantile: Quantile,
    is_distinct: bool,
    data_type: DataType,
}

impl OverInterpolated for Definition {
    type Output = Box<dyn Accumulator>;

    fn over<T: ArrowPrimitiveType<Native: Interpolated>>(self) -> Self::Output {
        let first_frame = (!self.is_distinct).then(Vec::new);
        let (lower, higher) = (Half::default(), Half::default());
        FrameQuantile::<T> { definition: self, first_frame, was_evaluated: false, lower, higher }.boxed()
    }
}

struct FrameQuantile<T: ArrowPrimitiveType> {
    definition: Definition,
    /// A whole partition is evaluated only once, and one selection is faster than sorting it.
    first_frame: Option<Vec<T::Native>>,
    was_evaluated: bool,
    /// Invariant: no value of `lower` is above one of `higher`. Under `DISTINCT` none is in both.
    lower: Half<T::Native>,
    higher: Half<T::Native>,
}

impl<T: ArrowPrimitiveType<Native: Interpolated>> FrameQuantile<T> {
    fn insert(&mut self, value: T::Native) {
        let is_distinct = self.definition.is_distinct;
        self.half_of(value).add(InOrder(value), 1, is_distinct);
    }

    fn half_of(&mut self, value: T::Native) -> &mut Half<T::Native> {
        let is_lower = self.lower.copies.last_key_value().is_some_and(|(last, _)| InOrder(value) <= *last);
        if is_lower { &mut self.lower } else { &mut self.higher }
    }

    fn sort_first_frame(&mut self) {
        self.first_frame.take().into_iter().flatten().for_each(|value| self.insert(value));
    }

    fn of_halves(&mut self) -> Option<T::Native> {
        let Definition { quantile, is_distinct, .. } = self.definition;
        let (rank, weight) = quantile.place(Some(self.lower.len + self.higher.len).filter(|&count| count > 0)?);
        while self.lower.len != rank + 1 {
            let (next, from, to) = match self.lower.len > rank {
                true => (self.lower.copies.last_key_value(), 0, 1),
                false => (self.higher.copies.first_key_value(), 1, 0),
            };
            let (value, copies) = next.map(|(&value, &copies)| (value, if is_distinct { copies } else { 1 }))?;
            let halves = [&mut self.lower, &mut self.higher];
            halves[from].remove(value, copies, is_distinct);
            halves[to].add(value, copies, is_distinct);
        }
        let near = self.lower.copies.last_key_value()?.0.0;
        if weight == 0.0 {
            Some(near)
        } else {
            Some(near.between(self.higher.copies.first_key_value()?.0.0, weight, quantile))
        }
    }
}

impl<T: ArrowPrimitiveType<Native: Interpolated>> FrameAggregate for FrameQuantile<T> {
    fn enter(&mut self, rows: &[ArrayRef]) -> Result<()> {
        let values = rows[0].as_primitive::<T>().iter().flatten();
        if self.was_evaluated {
            self.sort_first_frame();
        }
        match &mut self.first_frame {
            Some(unsorted) => unsorted.extend(values),
            None => values.for_each(|value| self.insert(value)),
        }
        Ok(())
    }

    fn leave(&mut self, rows: &[ArrayRef]) -> Result<()> {
        self.sort_first_frame();
        let is_distinct = self.definition.is_distinct;
        rows[0]
            .as_primitive::<T>()
            .iter()
            .flatten()
            .for_each(|value| self.half_of(value).remove(InOrder(value), 1, is_distinct));
        Ok(())
    }

    fn result(&mut self) -> Result<ScalarValue> {
        if std::mem::replace(&mut self.was_evaluated, true) {
            self.sort_first_frame();
        }
        let value = match &mut self.first_frame {
            Some(unsorted) => self.definition.quantile.of_values(unsorted, false),
            None => self.of_halves(),
        };
        ScalarValue::new_primitive::<T>(value, &self.definition.data_type)
    }
}

impl<T: ArrowPrimitiveType> fmt::Debug for FrameQuantile<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.definition.fmt(f)
    }
}

#[derive(Default)]
struct Half<T> {
    copies: BTreeMap<InOrder<T>, usize>,
    /// Under `DISTINCT`, all copies of a value count as one.
    len: usize,
}

impl<T: ArrowNativeTypeOp> Half<T> {
    fn add(&mut self, value: InOrder<T>, copies: usize, is_distinct: bool) {
        *self.copies.entry(value).or_default() += copies;
        self.len = if is_distinct { self.copies.len() } else { self.len + copies };
    }

    fn remove(&mut self, value: InOrder<T>, copies: usize, is_distinct: bool) {
        let Entry::Occupied(mut entry) = self.copies.entry(value) else { return };
        *entry.get_mut() -= copies;
        if *entry.get() == 0 {
            entry.remove();
        }
        self.len = if is_distinct { self.copies.len() } else { self.len - copies };
    }
}

/// In SQL's total order.
#[derive(Clone, Copy)]
struct InOrder<T>(T);

impl<T: ArrowNativeTypeOp> Ord for InOrder<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.compare(other.0)
    }
}

impl<T: ArrowNativeTypeOp> PartialOrd for InOrder<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: ArrowNativeTypeOp> PartialEq for InOrder<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_eq(other.0)
    }
}

impl<T: ArrowNativeTypeOp> Eq for InOrder<T> {}
