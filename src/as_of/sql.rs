//! `ASOF JOIN ... MATCH_CONDITION`. DataFusion 55 parses it, and shows it to a planner of ours if it stands in parentheses.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor, TableWithJoins};

use super::matching::{Matching, Strategy};
use super::plan::join;

pub fn register_planner(builder: &mut SessionStateBuilder) {
    builder.relation_planners().get_or_insert_default().push(Arc::new(AsOfPlanner));
}

#[derive(Debug)]
struct AsOfPlanner;

impl RelationPlanner for AsOfPlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::NestedJoin { table_with_joins: tables, alias } = &mut relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let last = tables.joins.iter().rposition(|join| matches!(join.join_operator, JoinOperator::AsOf { .. }));
        let first_joins = |tables: &mut TableWithJoins, count| {
            let first =
                TableWithJoins { relation: tables.relation.clone(), joins: tables.joins.drain(..count).collect() };
            TableFactor::NestedJoin { table_with_joins: Box::new(first), alias: None }
        };
        match last {
            None => {}
            // DataFusion plans the joins that follow, and comes back for this one.
            Some(last) if last + 1 < tables.joins.len() => tables.relation = first_joins(tables, last + 1),
            Some(last) => {
                let left = context.plan(first_joins(tables, last))?;
                let join = tables.joins.remove(0);
                let plan = plan_join(left, context.plan(join.relation)?, join.join_operator, context)?;
                return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.take()))));
            }
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

fn plan_join(
    left: LogicalPlan,
    right: LogicalPlan,
    operator: JoinOperator,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let JoinOperator::AsOf { match_condition, constraint } = operator else { return plan_err!("this is no ASOF JOIN") };
    let schemas = [left.schema().as_ref(), right.schema().as_ref()];
    let mut returned: Vec<_> = schemas[1].columns().into_iter().enumerate().collect();
    let mut keys = Vec::new();
    match constraint {
        JoinConstraint::On(condition) => {
            for equality in split_conjunction_owned(plan_condition(condition, schemas, context)?) {
                match sides_of(&equality, schemas) {
                    Some((pair, Operator::Eq)) => keys.push(pair),
                    _ => {
                        return plan_err!(
                            "the ON of an ASOF JOIN takes only equalities of its two sides, and not {equality}"
                        );
                    }
                }
            }
        }
        JoinConstraint::Using(names) => {
            for name in names {
                let name = context.object_name_to_table_reference(name)?;
                let [left, right] =
                    schemas.map(|it| it.qualified_field_with_unqualified_name(name.table()).map(Column::from));
                let (left, right) = (left?, right?);
                returned.retain(|(_, column)| *column != right);
                keys.push([left.into(), right.into()]);
            }
        }
        JoinConstraint::Natural => return plan_err!("an ASOF JOIN cannot be NATURAL"),
        JoinConstraint::None => {}
    }
    let condition = plan_condition(match_condition, schemas, context)?;
    let (times, strategy, allows_exact_matches) = match sides_of(&condition, schemas) {
        Some((times, it @ (Operator::Gt | Operator::GtEq))) => (times, Strategy::Backward, it == Operator::GtEq),
        Some((times, it @ (Operator::Lt | Operator::LtEq))) => (times, Strategy::Forward, it == Operator::LtEq),
        _ => {
            return plan_err!("a MATCH_CONDITION compares the two sides with >=, >, <= or <, and {condition} does not");
        }
    };
    let matching = Matching { strategy, allows_exact_matches, ..Matching::new(schemas, times, keys, None)? };
    join(left, right, &matching, &[], &returned)
}

fn plan_condition(
    condition: ast::Expr,
    schemas: [&DFSchema; 2],
    context: &mut dyn RelationPlannerContext,
) -> Result<Expr> {
    let condition = context.sql_to_expr(condition, &schemas[0].join(schemas[1])?)?;
    normalize_col_with_schemas_and_ambiguity_check(condition, &[&schemas], &[])
}

/// A comparison of an expression of each side, as if the left side's came first.
fn sides_of(comparison: &Expr, schemas: [&DFSchema; 2]) -> Option<([Expr; 2], Operator)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = comparison else { return None };
    let is_of = |expr: &Expr, schema: &DFSchema| {
        expr.any_column_refs() && expr.column_refs().iter().all(|column| schema.has_column(column))
    };
    let mut ways = [([left, right], *op), ([right, left], op.swap()?)].into_iter();
    let (pair, op) = ways.find(|([left, right], _)| is_of(left, schemas[0]) && is_of(right, schemas[1]))?;
    Some((pair.map(|expr| expr.as_ref().clone()), op))
}
