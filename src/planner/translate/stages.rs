//! Finds the stock nodes of one aggregate, and says in the table layer's terms what they compute.

use std::collections::BTreeSet;
use std::iter::successors;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, case, lit};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, AggregateMode, AggregateOutputMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::aggregate_calls::{StockCall, TranslatedCall, is_ordered};
use super::columns::TableColumns;
use crate::corrections::stock_function;
use crate::exec::{AggregatePlan, Expr, StockNodes, TableRequest, Translated, is_exchange, refuse};
use crate::table::aggregate::{AggregateProgram, Call, Function, Pass};
use crate::table::{contains_type, with_placeholders};

type Plan = Arc<dyn ExecutionPlan>;

/// What DataFusion calls the value of a lone `DISTINCT`, which it plans as one more key of an aggregate below.
const DISTINCT_VALUE: &str = "alias1";

/// The stages of an ordered aggregate, the exchanges between them, and any sort that was planned for them.
#[derive(Clone)]
pub struct Stages {
    pub nodes: StockNodes,
}

impl Stages {
    /// `None` unless `top` is the last stage. For a cluster, which has to keep its plans' shape, it must be `alone`.
    pub fn ending_in(top: &Plan, alone: bool) -> Option<Self> {
        let (mut first, mut count) = first_stage(top)?;
        let below = successors(Some(first.input()), |node| only_moves_rows(node).then(|| node.children()[0]));
        let (between, below) = below.enumerate().last()?;
        match first_stage(below).filter(|(lower, _)| !alone && is_of_distinct_values(first, lower)) {
            Some((lower, nodes)) => (first, count) = (lower, count + between + nodes),
            None if first.aggr_expr().iter().any(|call| is_ordered(call)) => {}
            None => return None,
        }
        if alone {
            return (count == 1).then(|| Self { nodes: StockNodes::from_top(top, 1) });
        }
        if first.required_input_ordering()[0].is_some() {
            let passes = |node: &Plan| !node.is::<SortExec>() && (only_moves_rows(node) || node.is::<ProjectionExec>());
            let below = successors(Some(first.input()), |node| passes(node).then(|| node.children()[0]));
            let sort = below.enumerate().last().filter(|(_, node)| node.is::<SortExec>() && node.fetch().is_none());
            count += sort.map_or(0, |(between, _)| between + 1);
        }
        Some(Self { nodes: StockNodes::from_top(top, count) })
    }

    /// Those that read rows, and not partial results: one, or two for a lone `DISTINCT`.
    pub fn reading_rows(&self) -> Vec<&AggregateExec> {
        let stages = self.nodes.as_slice().iter().filter_map(|node| node.downcast_ref::<AggregateExec>());
        stages.filter(|stage| stage.mode().input_mode() == AggregateInputMode::Raw).collect()
    }

    /// All lie below the first stage.
    pub fn projections(&self) -> impl Iterator<Item = &Plan> {
        self.nodes.as_slice().iter().filter(|node| node.is::<ProjectionExec>())
    }

    /// The plan has no nodes for parts yet. Unless it `keeps_order`, its groups come in any order.
    pub fn translate(&self, keeps_order: bool) -> Translated<AggregatePlan> {
        let (input, top, stages) = (self.nodes.input(), self.nodes.top(), self.reading_rows());
        let (first, last) = (stages[0], stages[stages.len() - 1]);
        if !stages.iter().all(|stage| stage.group_expr().is_single()) {
            return refuse("the device has no grouping sets");
        }
        if input.boundedness().is_unbounded() || stages.iter().any(|stage| stage.limit_options().is_some()) {
            return refuse("its input is unbounded, or it has a limit");
        }
        let mut columns = TableColumns::new(&input.schema());
        self.projections().filter_map(|node| node.downcast_ref()).try_for_each(|node| columns.view.project(node))?;

        let mut program = AggregateProgram::default();
        let mut calls = Vec::new();
        for (result, options) in self.order_of_groups(last, keeps_order)? {
            let key = columns.view.resolve(&first.group_expr().expr()[result].0)?;
            let data_type = columns.type_of(&key)?;
            if !data_type.is_floating() && contains_type(&data_type, &DataType::is_floating) {
                return refuse("the device does not group by floats within other types");
            }
            if !data_type.is_null() {
                let key = as_grouped(key, &data_type)?;
                program.groups.push(columns.exact_key(&key, options)?);
                let function = Function::Nth(columns.payload(&key, false)?, 1);
                calls.push((result, TranslatedCall { function, counted: None, is_distinct: false, order: None }));
            }
        }
        let keys = last.group_expr().expr().len();
        for index in 0..last.aggr_expr().len() {
            calls.push((keys + index, stock_call(first, last, index, &columns)?.translate(&mut columns)?));
        }

        // Calls that take any order come last, and so need no pass of their own.
        calls.sort_by_key(|(_, call)| call.order.is_none());
        let schema = top.schema();
        for (result, TranslatedCall { function, counted, is_distinct, order }) in calls {
            let suits = |pass: &Pass| order.as_ref().is_none_or(|order| pass.order == *order);
            let pass = program.passes.iter().position(suits).unwrap_or(program.passes.len());
            if pass == program.passes.len() {
                program.passes.push(Pass { order: order.unwrap_or_default(), calls: Vec::new() });
            }
            let result_type = schema.field(result).data_type().clone();
            program.passes[pass].calls.push(Call { function, counted, is_distinct, result, result_type });
        }

        let is_shared = |node: &Plan| {
            let is_partial =
                node.downcast_ref::<AggregateExec>().is_some_and(|it| *it.mode() == AggregateMode::Partial);
            is_partial || is_exchange(node) || node.is::<SortPreservingMergeExec>()
        };
        Ok(AggregatePlan {
            stock: self.nodes.clone(),
            request: request_for(&columns, &program, input),
            program,
            mixes_partitions: self.nodes.as_slice().iter().any(is_shared),
            keeps_order,
            has_sorted_input: false,
            in_parts: None,
        })
    }

    /// The index of each key, from the most significant on. Over an input that is in order, the stock nodes keep that.
    fn order_of_groups(&self, last: &AggregateExec, keeps_order: bool) -> Translated<Vec<(usize, SortOptions)>> {
        let keys = 0..last.group_expr().expr().len();
        let mut order = Vec::new();
        let known = self.nodes.top().equivalence_properties().oeq_class();
        for ordering in known.iter().filter(|_| keeps_order && !keys.is_empty()) {
            for key in ordering {
                match key.expr.downcast_ref::<Column>().filter(|it| keys.contains(&it.index()) && known.len() == 1) {
                    Some(column) => order.push((column.index(), key.options)),
                    None => return refuse("the plan relies on an order of its groups that is not one of their keys"),
                }
            }
        }
        let others: Vec<_> = keys.filter(|index| order.iter().all(|(ordered, _)| ordered != index)).collect();
        Ok(order.into_iter().chain(others.into_iter().map(|index| (index, SortOptions::default()))).collect())
    }
}

/// `GROUP BY` takes the two zeros for one value, and all other floats by their bits. Adding a zero would change those of some NaNs.
fn as_grouped(key: Expr, data_type: &DataType) -> Translated<Expr> {
    if !data_type.is_floating() {
        return Ok(key);
    }
    let zero = lit(ScalarValue::new_zero(data_type)?);
    let is_zero = Arc::new(BinaryExpr::new(Arc::clone(&key), Operator::Eq, Arc::clone(&zero)));
    Ok(case(None, vec![(is_zero, zero)], Some(key))?)
}

fn only_moves_rows(node: &Plan) -> bool {
    (is_exchange(node) || node.is::<SortExec>() || node.is::<SortPreservingMergeExec>()) && node.fetch().is_none()
}

/// If `top` is the last stage of an aggregate: the first, and the number of nodes from the one to the other.
fn first_stage(top: &Plan) -> Option<(&AggregateExec, usize)> {
    let last =
        top.downcast_ref::<AggregateExec>().filter(|it| it.mode().output_mode() == AggregateOutputMode::Final)?;
    if last.mode().input_mode() == AggregateInputMode::Raw {
        return Some((last, 1));
    }
    let is_reducing =
        |node: &Plan| node.downcast_ref::<AggregateExec>().is_some_and(|it| *it.mode() == AggregateMode::PartialReduce);
    let below =
        successors(Some(last.input()), |node| (only_moves_rows(node) || is_reducing(node)).then(|| node.children()[0]));
    let (between, first) = below.enumerate().last()?;
    Some((first.downcast_ref::<AggregateExec>().filter(|it| *it.mode() == AggregateMode::Partial)?, between + 2))
}

fn column_of(expr: &Expr) -> Option<usize> {
    expr.downcast_ref().map(Column::index)
}

/// Whether `lower` only finds the distinct values of each of `upper`'s groups, and partial results of sums and extremes.
fn is_of_distinct_values(upper: &AggregateExec, lower: &AggregateExec) -> bool {
    let keys = upper.group_expr().expr();
    let reads_lower =
        |call: &Arc<AggregateFunctionExpr>| match (call.expressions().as_slice(), stock_function(call.fun())) {
            ([value], _) if column_of(value) == Some(keys.len()) => true,
            ([value], function) => {
                let partial =
                    column_of(value).and_then(|index| lower.aggr_expr().get(index.checked_sub(keys.len() + 1)?));
                let combines =
                    function.inner().is::<Sum>() || function.inner().is::<Min>() || function.inner().is::<Max>();
                combines && partial.is_some_and(|it| stock_function(it.fun()) == function && !it.is_distinct())
            }
            _ => false,
        };
    let is_plain = |call: &Arc<AggregateFunctionExpr>| call.order_bys().is_empty() && !call.is_distinct();
    lower
        .group_expr()
        .expr()
        .split_last()
        .is_some_and(|((_, name), rest)| name == DISTINCT_VALUE && rest.len() == keys.len())
        && keys.iter().enumerate().all(|(index, (key, _))| column_of(key) == Some(index))
        && upper.aggr_expr().iter().all(|call| is_plain(call) && reads_lower(call))
        && [upper, lower].iter().all(|stage| stage.filter_expr().iter().all(Option::is_none))
        && !upper.aggr_expr().is_empty()
}

/// Call `index` of the `last` stage that reads rows, as a function of the rows that the `first` reads.
fn stock_call<'a>(
    first: &'a AggregateExec,
    last: &'a AggregateExec,
    index: usize,
    columns: &TableColumns,
) -> Translated<StockCall<'a>> {
    let call = &last.aggr_expr()[index];
    let (mut value, mut is_distinct) = (call.expressions().swap_remove(0), call.is_distinct());
    if !std::ptr::eq(first, last) {
        let partial_results = first.aggr_expr().iter().map(|call| call.expressions().swap_remove(0));
        let below: Vec<_> = first.group_expr().input_exprs().into_iter().chain(partial_results).collect();
        let column = column_of(&value).unwrap_or(0);
        (value, is_distinct) = (Arc::clone(&below[column]), column == last.group_expr().expr().len());
    }
    Ok(StockCall {
        call,
        value: columns.view.resolve(&value)?,
        order: columns.resolve_keys(call.order_bys())?,
        filter: last.filter_expr()[index].as_ref().map(|filter| columns.view.resolve(filter)).transpose()?,
        is_distinct,
    })
}

fn request_for(columns: &TableColumns, program: &AggregateProgram, input: &Plan) -> TableRequest {
    let taken = || columns.taken.iter().map(|&(column, _)| column);
    // One row of each group is picked, and those are usually few. A list takes all.
    let is_only_picked = |&column: &usize| {
        !columns.keys.iter().any(|key| key.column == column)
            && program.calls().all(|call| call.function != Function::List(column))
    };
    TableRequest {
        input: input.schema(),
        added: columns.added(),
        payload: with_placeholders(&columns.schema(), |column| taken().any(|it| it == column)),
        keys: columns.keys.clone(),
        must_stay_on_host: Vec::new(),
        may_stay_on_host: taken().filter(is_only_picked).collect::<BTreeSet<_>>().into_iter().collect(),
        filters_rows: true,
        only_reorders: false,
        limit: None,
    }
}
