//! The conditions of a filter that the device applies.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};

use crate::exec::Expr;
use crate::table::window::{Function, RankFilter, Step};

/// `None` unless `condition`, which is over the table, compares a rank that one of `steps` computes with a constant.
pub fn as_rank_filter(condition: &Expr, steps: &[Step]) -> Option<RankFilter> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let (rank, operator, constant) = match comparison.left().is::<Literal>() {
        true => (comparison.right(), comparison.op().swap()?, comparison.left()),
        false => (comparison.left(), *comparison.op(), comparison.right()),
    };
    let column = rank.downcast_ref::<Column>()?.index();
    let ScalarValue::UInt64(Some(constant)) = *constant.downcast_ref::<Literal>()?.value() else { return None };
    let is_rank = |step: &Step| matches!(step, Step::Window(window) if window.result == column && matches!(window.function, Function::Ranking { .. }));
    // No rank is 0, or as high as the type goes, so saturating keeps the meaning.
    let ranks = match operator {
        Operator::Eq => constant..=constant,
        Operator::Lt => 0..=constant.saturating_sub(1),
        Operator::LtEq => 0..=constant,
        Operator::Gt => constant.saturating_add(1)..=u64::MAX,
        Operator::GtEq => constant..=u64::MAX,
        _ => return None,
    };
    steps.iter().any(is_rank).then_some(RankFilter { column, ranks })
}
