//! Follows a chain of stock nodes from the lowest up.
//!
//! The device has all rows in one order at a time. That satisfies whatever the stock nodes' partitions and their
//! orders did, so repartitions vanish, and a sort or a merge is at most one more order.

use std::sync::Arc;

use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalSortExpr, split_conjunction};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode, WindowExpr};

use super::columns::TableColumns;
use super::functions::function_of;
use super::rank_filter::as_rank_filter;
use crate::exec::Expr;
use crate::exec::{Translated, refuse};
use crate::exec::{uncorrected, window_functions};
use crate::table::SortKey;
use crate::table::window::{Step, Window, WindowProgram};

type Plan = Arc<dyn ExecutionPlan>;

/// Stock nodes, and what they compute together.
///
/// 1. It starts empty, [over](Self::over) an input.
/// 2. It [takes in](Self::then) one parent after another, until it refuses one.
/// 3. The longest chain that [can end](Self::can_end) becomes [a plan](Self::into_plan).
#[derive(Clone)]
pub struct Chain {
    pub input: Plan,
    /// From the lowest up.
    pub nodes: Vec<Plan>,
    pub columns: TableColumns,
    pub program: WindowProgram,
    /// A filter's limit on the rows of each output partition.
    pub fetch: Option<usize>,
    /// Whether rows cross between partitions. If not, each partition is computed by itself.
    pub mixes_partitions: bool,
    /// The keys of the last sort. `None` before the first.
    order: Option<Vec<SortKey>>,
    /// Whether a window has used that order.
    has_window: bool,
}

impl Chain {
    pub fn over(input: &Plan) -> Self {
        Self {
            input: Arc::clone(input),
            nodes: Vec::new(),
            columns: TableColumns::new(&input.schema()),
            program: WindowProgram::default(),
            fetch: None,
            mixes_partitions: false,
            order: None,
            has_window: false,
        }
    }

    /// Whether a node of this kind can be in a chain.
    pub fn can_hold(node: &dyn ExecutionPlan) -> bool {
        Self::is_worth_a_chain(node)
            || node.is::<SortExec>()
            || node.is::<SortPreservingMergeExec>()
            || node.is::<RepartitionExec>()
            || node.is::<CoalescePartitionsExec>()
            || node.is::<ProjectionExec>()
            || node.is::<FilterExec>()
    }

    /// Whether the node is a window.
    pub fn is_worth_a_chain(node: &dyn ExecutionPlan) -> bool {
        window_functions(node).is_some()
    }

    /// Whether one operator can stand for the nodes so far.
    pub fn can_end(&self) -> bool {
        self.has_window
    }

    /// Whether the chain is one window, whose input is in order already.
    pub fn has_sorted_input(&self) -> bool {
        self.order.is_none() && self.can_end()
    }

    /// Adds the parent of the top node.
    pub fn then(mut self, node: &Plan) -> Translated<Self> {
        let is_exchange = node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>();
        let is_past_limit = self.fetch.is_some() && !node.is::<ProjectionExec>();
        if is_past_limit || self.has_sorted_input() {
            return refuse("the chain has ended");
        }

        if let Some(filter) = node.downcast_ref() {
            self.filter(filter)?;
        } else if node.fetch().is_some() {
            return refuse("its sort has a limit");
        } else if let Some(functions) = window_functions(node.as_ref()) {
            self.window(node, functions)?;
        } else if let Some(projection) = node.downcast_ref() {
            self.project(projection)?;
        } else if let Some(sort) = node.downcast_ref::<SortExec>() {
            let keys = self.columns.sort_keys(sort.expr())?;
            self.order_by(keys, false);
            self.has_window = false;
        } else if let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>().filter(|_| self.order.is_some()) {
            self.mix_partitions()?;
            let keys = self.columns.sort_keys(merge.expr())?;
            self.order_by(keys, true);
        } else if is_exchange && !matches!(node.output_partitioning(), Partitioning::Range(_)) {
            self.mix_partitions()?;
        } else {
            return refuse(format!("the device has no {}", node.name()));
        }
        self.nodes.push(Arc::clone(node));
        Ok(self)
    }

    pub fn is_filtered(&self) -> bool {
        !(self.program.filters.is_empty() && self.columns.view.conditions.is_empty())
    }

    fn mix_partitions(&mut self) -> Translated<()> {
        // The window may have relied on what holds in each input partition, such as a constant key.
        let is_too_late =
            self.program.windows().next().is_some() && self.input.output_partitioning().partition_count() > 1;
        if is_too_late && !self.mixes_partitions {
            return refuse("a window below has worked on each partition by itself");
        }
        self.mixes_partitions = true;
        Ok(())
    }

    /// With `keeps_ties`, rows with equal keys stay in their order, as they do in a merge.
    fn order_by(&mut self, mut keys: Vec<SortKey>, keeps_ties: bool) {
        if self.order.as_ref().is_some_and(|order| order.starts_with(&keys)) {
            return;
        }
        if keeps_ties && let Some(earlier) = self.order.take() {
            keys.extend(earlier);
        }
        // An order that no window has used need not be made.
        self.program.steps.pop_if(|step| matches!(step, Step::Sort(_)));
        self.program.steps.push(Step::Sort(keys.clone()));
        self.order = Some(keys);
    }

    fn window(&mut self, node: &Plan, functions: &[Arc<dyn WindowExpr>]) -> Translated<()> {
        if let Some(bounded) = uncorrected(node.as_ref()).downcast_ref::<BoundedWindowAggExec>()
            && (bounded.input_order_mode != InputOrderMode::Sorted || bounded.state_observer().is_some())
        {
            return refuse("it does not read its input in the order of its partitions, or is being observed");
        }
        if self.is_filtered() || (self.order.is_none() && !self.nodes.is_empty()) {
            return refuse("it has no sort of its own");
        }
        let mut results = Vec::new();
        for window in functions {
            let function = function_of(window.as_ref(), &mut self.columns)?;
            let partition_by = window.partition_by().iter().map(|key| self.as_sorted(key));
            let partition_by = partition_by.collect::<Translated<Vec<_>>>()?;
            let partition_by = self.columns.sort_keys(&partition_by)?;
            let order_by = self.columns.sort_keys(window.order_by())?;
            let result_type = window.field()?.data_type().clone();
            let (expr, result) = self.columns.add_result(window.name(), &result_type);
            self.program.steps.push(Step::Window(Box::new(Window {
                partition_by,
                order_by,
                function,
                result,
                result_type,
            })));
            results.push(expr);
        }
        self.columns.view.outputs.extend(results);
        self.has_window = true;
        Ok(())
    }

    /// A partition key with the options that it is sorted by. Some types go up once for each set of options.
    fn as_sorted(&self, key: &Expr) -> Translated<PhysicalSortExpr> {
        let column = self.columns.view.resolve(key)?.downcast_ref().map(Column::index);
        let sorted = self.order.iter().flatten().find(|sorted| Some(sorted.column) == column);
        Ok(PhysicalSortExpr::new(Arc::clone(key), sorted.map(|sorted| sorted.options).unwrap_or_default()))
    }

    fn project(&mut self, projection: &ProjectionExec) -> Translated<()> {
        // The first window must see the input's own columns, so that the chain can state what it needs of them.
        if self.program.windows().next().is_none() {
            return refuse("the projection is not worth taking in");
        }
        self.columns.view.project(projection)
    }

    fn filter(&mut self, filter: &FilterExec) -> Translated<()> {
        let mut ranks = Vec::new();
        let mut others = Vec::new();
        for condition in split_conjunction(filter.predicate()) {
            let condition = self.columns.view.resolve(condition)?;
            match as_rank_filter(&condition, &self.program.steps) {
                Some(rank_filter) => ranks.push(rank_filter),
                None => others.push(condition),
            }
        }
        if ranks.is_empty() || !self.can_end() {
            return refuse("the filter is not on a rank");
        }
        self.program.filters.extend(ranks);
        self.columns.view.conditions.extend(others);
        self.fetch = filter.fetch();
        self.columns.view.pick_columns(filter);
        Ok(())
    }
}
