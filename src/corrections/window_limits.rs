//! DataFusion pushes a `LIMIT` below a window, plus the rows that the window looks ahead. It counts too few of those for
//! `lag` by a negative offset, a reversed `lag`, `IGNORE NULLS`, and windows that are stacked:
//! <https://github.com/apache/datafusion/issues/25471>.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{LimitEffect, WindowFrameBound};
use datafusion::physical_expr::window::StandardWindowFunctionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::limit_pushdown_past_window::LimitPushPastWindows;
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};

use super::huge_offsets::MAX_STEPS;
use super::modifiers::BuiltIn;
use super::physical::window_functions;
use crate::options::GpuSortOptions;

/// Takes the place of DataFusion's rule, and runs it on the plans that it gets right.
#[derive(Debug)]
pub struct SafeWindowLimits(pub LimitPushPastWindows);

impl PhysicalOptimizerRule for SafeWindowLimits {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let mut nodes_looking_ahead = 0;
        let mut is_miscounted = false;
        plan.apply(|node| {
            let functions = window_functions(node.as_ref()).unwrap_or_default();
            let farthest = functions.iter().map(|window| lookahead_of(window.as_ref())).max();
            nodes_looking_ahead += usize::from(farthest >= Some(Lookahead::Counted));
            is_miscounted |= farthest == Some(Lookahead::Miscounted);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if (is_miscounted || nodes_looking_ahead > 1) && GpuSortOptions::of(config).enabled {
            return Ok(plan);
        }
        self.0.optimize(plan, config)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lookahead {
    None,
    Counted,
    Miscounted,
}

fn lookahead_of(window: &dyn WindowExpr) -> Lookahead {
    let of_frame = match window.get_window_frame().end_bound {
        WindowFrameBound::Following(ScalarValue::UInt64(Some(MAX_STEPS..))) => Lookahead::Miscounted,
        WindowFrameBound::Following(ScalarValue::UInt64(Some(1..))) => Lookahead::Counted,
        _ => Lookahead::None,
    };
    let Some(function) = BuiltIn::of(window) else { return of_frame };
    let of_function = match (function.shift_steps(), function.expr.limit_effect()) {
        (Some(1..), _) if function.modifiers.ignore_nulls => Lookahead::Miscounted,
        (Some(steps @ 1..), LimitEffect::Relative(counted)) if counted as u64 >= steps as u64 => Lookahead::Counted,
        (Some(1..), _) => Lookahead::Miscounted,
        (_, LimitEffect::Relative(1..)) => Lookahead::Counted,
        _ => Lookahead::None,
    };
    of_frame.max(of_function)
}
