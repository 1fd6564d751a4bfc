//! Rebuilds a stock window node with the corrections that its functions need.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{LimitEffect, PartitionEvaluator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr, StandardWindowFunctionExpr,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, WindowExpr};

use super::encoded_nulls::with_visible_nulls;
use super::huge_offsets::with_reachable_steps;
use super::lead::WholePartition;
use super::modifiers::{BuiltIn, as_aggregate, has_filter};
use super::range_frames::{RangeEvaluator, RangeFrame};
use super::range_functions::FrameFunction;
use super::window_aggregate::CorrectedAggregate;

type Plan = Arc<dyn ExecutionPlan>;
type Window = Arc<dyn WindowExpr>;

/// `None` unless the node is one of DataFusion's two windows.
pub fn window_functions(node: &dyn ExecutionPlan) -> Option<&[Window]> {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    bounded.or(node.downcast_ref().map(WindowAggExec::window_expr))
}

/// The window `node` with other functions.
pub fn with_window_functions(node: &Plan, functions: Vec<Window>) -> Result<Plan> {
    if let Some(node) = node.downcast_ref::<BoundedWindowAggExec>() {
        let can_repartition = !node.partition_keys().is_empty();
        let mode = node.input_order_mode.clone();
        return Ok(Arc::new(BoundedWindowAggExec::try_new(
            functions,
            Arc::clone(node.input()),
            mode,
            can_repartition,
        )?));
    }
    let Some(node) = node.downcast_ref::<WindowAggExec>() else { return internal_err!("{} is no window", node.name()) };
    Ok(Arc::new(WindowAggExec::try_new(functions, Arc::clone(node.input()), !node.partition_keys().is_empty())?))
}

/// The result is only to be executed: it no longer shows what its functions are.
pub fn correct_window(node: &Plan) -> Result<Plan> {
    // Only a stock aggregate can end a frame by the rows of another partition, which an endless input may need.
    let is_sorted =
        node.downcast_ref::<BoundedWindowAggExec>().is_none_or(|node| node.input_order_mode == InputOrderMode::Sorted);
    let input = node.children()[0].schema();
    let functions = window_functions(node.as_ref()).unwrap_or_default().iter().map(|window| {
        let range = RangeFrame::of(window.as_ref(), &input).filter(|_| is_sorted);
        match (as_aggregate(window.as_ref()), window.as_any().downcast_ref::<StandardWindowExpr>()) {
            (Some(function), _) if !has_filter(window.as_ref()) => correct_aggregate(window, function, range, &input),
            (_, Some(standard)) => {
                correct_built_in(window, Arc::clone(standard.get_standard_func_expr()), range, &input)
            }
            _ => Ok(Arc::clone(window)),
        }
    });
    with_window_functions(node, functions.collect::<Result<_>>()?)
}

fn correct_aggregate(
    window: &Window,
    stock: &AggregateFunctionExpr,
    range: Option<RangeFrame>,
    input: &SchemaRef,
) -> Result<Window> {
    let function =
        AggregateExprBuilder::new(Arc::new(CorrectedAggregate::of(stock.fun().clone())), stock.expressions())
            .schema(Arc::clone(input))
            .alias(stock.name())
            .with_distinct(stock.is_distinct())
            .with_ignore_nulls(stock.ignore_nulls())
            .with_reversed(stock.is_reversed());
    let function = Arc::new(function.build()?);
    let frame = Arc::new(with_reachable_steps(window.get_window_frame()));
    let is_growing = frame.is_ever_expanding();
    Ok(match range {
        Some(range) => {
            over_range(window, window.expressions(), range, move || FrameFunction::aggregate(&function, is_growing))
        }
        None if is_growing => {
            Arc::new(PlainAggregateWindowExpr::new(function, window.partition_by(), window.order_by(), frame, None))
        }
        None => {
            Arc::new(SlidingAggregateWindowExpr::new(function, window.partition_by(), window.order_by(), frame, None))
        }
    })
}

fn correct_built_in(
    window: &Window,
    stock: Arc<dyn StandardWindowFunctionExpr>,
    range: Option<RangeFrame>,
    input: &SchemaRef,
) -> Result<Window> {
    let ignoring_nulls = BuiltIn::of(window.as_ref()).filter(|function| function.modifiers.ignore_nulls);
    let mut arguments = window.expressions();
    if let Some(value) = arguments.first_mut().filter(|_| ignoring_nulls.is_some()) {
        *value = with_visible_nulls(Arc::clone(value), input)?;
    }
    if let Some(range) = range
        && stock.create_evaluator()?.uses_window_frame()
    {
        return Ok(over_range(window, arguments, range, move || {
            stock.create_evaluator().map(FrameFunction::Navigation)
        }));
    }
    let function = match ignoring_nulls.map(|function| function.shift_steps()) {
        Some(Some(0..)) => {
            Reevaluated::of(window, arguments, move || Ok(Box::new(WholePartition::new(stock.create_evaluator()?))))
        }
        Some(_) => Reevaluated::of(window, arguments, move || stock.create_evaluator()),
        None => stock,
    };
    let frame = Arc::new(with_reachable_steps(window.get_window_frame()));
    Ok(Arc::new(StandardWindowExpr::new(function, window.partition_by(), window.order_by(), frame)))
}

fn over_range(
    window: &Window,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    range: RangeFrame,
    function: impl Fn() -> Result<FrameFunction> + Send + Sync + 'static,
) -> Window {
    let outer_frame = Arc::clone(&range.outer);
    let function =
        Reevaluated::of(window, arguments, move || Ok(Box::new(RangeEvaluator::new(range.clone(), function()?))));
    Arc::new(StandardWindowExpr::new(function, window.partition_by(), window.order_by(), outer_frame))
}

/// The name and the result type of a stock window expression, with other arguments and another evaluator.
struct Reevaluated<F> {
    stock: Window,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    create_evaluator: F,
}

impl<F: Fn() -> Result<Box<dyn PartitionEvaluator>> + Send + Sync + 'static> Reevaluated<F> {
    fn of(
        stock: &Window,
        arguments: Vec<Arc<dyn PhysicalExpr>>,
        create_evaluator: F,
    ) -> Arc<dyn StandardWindowFunctionExpr> {
        Arc::new(Self { stock: Arc::clone(stock), arguments, create_evaluator })
    }
}

impl<F> fmt::Debug for Reevaluated<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt(f)
    }
}

impl<F: Fn() -> Result<Box<dyn PartitionEvaluator>> + Send + Sync + 'static> StandardWindowFunctionExpr
    for Reevaluated<F>
{
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn name(&self) -> &str {
        self.stock.name()
    }

    fn field(&self) -> Result<FieldRef> {
        self.stock.field()
    }

    fn expressions(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.arguments.clone()
    }

    fn create_evaluator(&self) -> Result<Box<dyn PartitionEvaluator>> {
        (self.create_evaluator)()
    }

    fn limit_effect(&self) -> LimitEffect {
        LimitEffect::Unknown
    }
}
