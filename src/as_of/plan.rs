//! A join as a logical plan of DataFusion's own nodes.
//!
//! Both sides' rows stand in one union, with nulls in the other side's columns. In the order of their times, a left row's match
//! is the last right row before it, whose values `lag ... IGNORE NULLS` finds. A forward join has the opposite order.

use datafusion::common::metadata::FieldMetadata;
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::functions_window::lead_lag::lag_udwf;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, SortExpr, WindowFrame, ident, lit, when,
};

use super::matching::{Matching, Strategy};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const IS_RIGHT: &str = "is_right";

/// The left side's columns, and then the right side's that are `returned`, each with its new name. `ties` is an order of the right side.
pub fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    matching: &Matching,
    ties: &[SortExpr],
    returned: &[(usize, Column)],
) -> Result<LogicalPlan> {
    let mut union = Union { schemas: [left.schema(), right.schema()], columns: Vec::new() };
    let keys: Vec<_> = matching.keys.iter().map(|key| union.of_both(key.clone())).collect();
    let time = union.of_both(matching.times.clone());
    let mark = union.of_one(RIGHT, lit(true))?;
    let ties = ties.iter().map(|key| Ok(key.with_expr(union.of_one(RIGHT, key.expr.clone())?)));
    let ties = ties.collect::<Result<Vec<_>>>()?;

    let search = |is_forward| {
        let later_first = |key: &SortExpr| if is_forward { key.reverse() } else { key.clone() };
        // A left row without a time comes first, where it has nothing before it.
        let order = [time.clone().sort(!is_forward, true), ident(IS_RIGHT).sort(!matching.allows_exact_matches, true)];
        Search {
            keys: &keys,
            order: order.into_iter().chain(ties.iter().map(later_first)).collect(),
            windows: Vec::new(),
            is_forward,
        }
    };
    let mut searches = match matching.strategy {
        Strategy::Nearest => vec![search(false), search(true)],
        one_way => vec![search(one_way == Strategy::Forward)],
    };
    let conditions = conditions(matching, &mut searches, &time, &union.of_one(RIGHT, matching.times[RIGHT].clone())?)?;

    let mut outputs = Vec::new();
    for column in left.schema().columns() {
        outputs.push(union.of_one(LEFT, column.clone().into())?.alias_qualified(column.relation, column.name));
    }
    for (column, name) in returned {
        let value = Expr::from(right.schema().qualified_field(*column));
        // The search passes over a null, so a second one has to say whether the match has a value.
        let has_value = value.nullable(right.schema())?.then(|| union.of_one(RIGHT, value.clone().is_not_null()));
        let (has_value, value) = (has_value.transpose()?, union.of_one(RIGHT, value)?);
        let mut found = None;
        for (search, condition) in searches.iter_mut().zip(&conditions) {
            let has_value = has_value.as_ref().map(|has_value| search.last(has_value)).transpose()?;
            found = Some(match condition.clone().into_iter().chain(has_value).reduce(Expr::and) {
                None => search.last(&value)?,
                Some(condition) => {
                    let mut case = when(condition, search.last(&value)?);
                    found.map_or(case.end(), |other| case.otherwise(other))?
                }
            });
        }
        outputs.extend(found.map(|found| found.alias_qualified(name.relation.clone(), &name.name)));
    }

    let can_match = matching.keys.iter().chain([&matching.times]).map(|pair| pair[RIGHT].clone().is_not_null());
    let right_rows = LogicalPlanBuilder::from(right.clone()).filter(can_match.fold(lit(true), Expr::and))?;
    let rows = LogicalPlanBuilder::from(left.clone()).project(union.side(LEFT))?;
    let rows = rows.union(right_rows.project(union.side(RIGHT))?.build()?)?;
    // With a key that is computed above the union, DataFusion sorts once, and not each side by itself.
    let marked = rows.schema().columns().into_iter().map(Expr::from).chain([mark.is_not_null().alias(IS_RIGHT)]);
    let mut rows = rows.project(marked)?;
    for search in searches.into_iter().filter(|search| !search.windows.is_empty()) {
        rows = rows.window(search.windows)?;
    }
    rows.filter(!ident(IS_RIGHT))?.project(outputs)?.build()
}

/// For each search, when the row that it has found is the match. At most one holds.
fn conditions(
    matching: &Matching,
    searches: &mut [Search],
    time: &Expr,
    right_time: &Expr,
) -> Result<Vec<Option<Expr>>> {
    let distance = |search: &mut Search| match search.is_forward {
        false => matching.time_type.distance(time.clone(), search.last(right_time)?),
        true => matching.time_type.distance(search.last(right_time)?, time.clone()),
    };
    let distances = searches.iter_mut().map(distance).collect::<Result<Vec<_>>>()?;
    let is_closer = match &distances[..] {
        [back, ahead] => {
            let back_wins = ahead.clone().is_null().or(back.clone().lt_eq(ahead.clone())).is_true();
            vec![Some(back_wins.clone()), Some(!back_wins)]
        }
        _ => vec![None],
    };
    let is_within = |distance: Expr| matching.tolerance.clone().map(|tolerance| distance.lt_eq(lit(tolerance)));
    let both = is_closer.into_iter().zip(distances).map(|(is_closer, it)| is_closer.into_iter().chain(is_within(it)));
    Ok(both.map(|both| both.reduce(Expr::and)).collect())
}

/// Its columns are named by their numbers, so that the user's names may be anything.
struct Union<'a> {
    schemas: [&'a DFSchema; 2],
    columns: Vec<[Expr; 2]>,
}

impl Union<'_> {
    fn of_both(&mut self, values: [Expr; 2]) -> Expr {
        let index = self.columns.iter().position(|known| *known == values).unwrap_or(self.columns.len());
        if index == self.columns.len() {
            self.columns.push(values);
        }
        ident(format!("c{index}"))
    }

    fn of_one(&mut self, side: usize, value: Expr) -> Result<Expr> {
        let (_, field) = value.to_field(self.schemas[side])?;
        let metadata = Some(FieldMetadata::from(field.as_ref())).filter(|metadata| !metadata.is_empty());
        let null = Expr::Literal(ScalarValue::try_new_null(field.data_type())?, metadata);
        Ok(self.of_both(if side == LEFT { [value, null] } else { [null, value] }))
    }

    fn side(&self, side: usize) -> impl Iterator<Item = Expr> {
        self.columns.iter().enumerate().map(move |(index, values)| values[side].clone().alias(format!("c{index}")))
    }
}

/// The windows of one direction. They share one sort, and the optimizer drops those that nothing reads.
struct Search<'a> {
    keys: &'a [Expr],
    order: Vec<SortExpr>,
    is_forward: bool,
    windows: Vec<Expr>,
}

impl Search<'_> {
    /// The last value of a column that is not null.
    fn last(&mut self, column: &Expr) -> Result<Expr> {
        let name = format!("{} {column}", if self.is_forward { "next" } else { "last" });
        let lag = lag_udwf().call(vec![column.clone()]).partition_by(self.keys.to_vec()).order_by(self.order.clone());
        let lag = lag
            .window_frame(WindowFrame::new(Some(true)))
            .null_treatment(NullTreatment::IgnoreNulls)
            .build()?
            .alias(&name);
        if !self.windows.contains(&lag) {
            self.windows.push(lag);
        }
        Ok(ident(name))
    }
}
