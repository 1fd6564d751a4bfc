//! An aggregate that has one of DataFusion's collect each group's values, and computes its result from those.
//!
//! Its partial state is the collector's, so it spills and travels as that does.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, ListArray};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

/// Makes a result of each list. It owns the lists, so that it can reorder their items in place.
pub type Finish = Arc<dyn Fn(ListArray) -> Result<ArrayRef> + Send + Sync>;

pub struct Collected<A: ?Sized> {
    /// The first column of its state is a list of values.
    collector: Box<A>,
    finish: Finish,
    /// How many keys of an `ORDER BY` the collector takes after the values.
    keys: usize,
}

/// For a collector that takes only the values, in any order.
pub fn first_argument(args: AccumulatorArgs) -> AccumulatorArgs {
    AccumulatorArgs { exprs: &args.exprs[..1], expr_fields: &args.expr_fields[..1], order_bys: &[], ..args }
}

/// Whether the function has `WITHIN GROUP (ORDER BY x DESC)`.
pub fn is_descending(args: &AccumulatorArgs) -> bool {
    args.order_bys.first().is_some_and(|key| key.options.descending)
}

impl<A: ?Sized> Collected<A> {
    pub fn new(collector: Box<A>, finish: Finish) -> Box<Self> {
        Self::in_order(collector, 0, finish)
    }

    pub fn in_order(collector: Box<A>, keys: usize, finish: Finish) -> Box<Self> {
        Box::new(Self { collector, finish, keys })
    }

    fn input(&self, arguments: &[ArrayRef]) -> Vec<ArrayRef> {
        [&arguments[..1], &arguments[arguments.len() - self.keys..]].concat()
    }

    fn results(&self, state: Vec<ArrayRef>) -> Result<ArrayRef> {
        let lists = state.into_iter().next().and_then(|lists| lists.as_list_opt().cloned());
        (self.finish)(lists.ok_or_else(|| internal_datafusion_err!("a collector's state is no list"))?)
    }
}

impl fmt::Debug for Collected<dyn Accumulator> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.collector.fmt(f)
    }
}

impl Accumulator for Collected<dyn Accumulator> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.collector.update_batch(&self.input(arguments))
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.collector.retract_batch(&self.input(arguments))
    }

    fn supports_retract_batch(&self) -> bool {
        self.collector.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.collector.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.collector.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let state = self.state()?.into_iter().take(1).map(|list| list.to_array()).collect::<Result<_>>()?;
        ScalarValue::try_from_array(&self.results(state)?, 0)
    }

    fn size(&self) -> usize {
        self.collector.size()
    }
}

impl GroupsAccumulator for Collected<dyn GroupsAccumulator> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.collector.update_batch(&self.input(arguments), groups, filter, count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.collector.merge_batch(states, groups, count)
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.collector.convert_to_state(&self.input(arguments), filter)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.collector.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let state = self.state(emit_to)?;
        self.results(state)
    }

    fn size(&self) -> usize {
        self.collector.size()
    }
}
