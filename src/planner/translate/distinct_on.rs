//! `DISTINCT ON`, which DataFusion plans as an aggregate that takes `first_value` of each column.

use std::any::Any;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::first_last::FirstValue;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::columns::TableColumns;
use crate::exec::Expr;
use crate::exec::{Translated, refuse};
use crate::table::{SortKey, contains_type};

/// The first row of each group, in some order.
pub struct DistinctOn {
    pub groups: Vec<SortKey>,
    pub order: Vec<SortKey>,
    /// The finished aggregate's columns, over the table.
    pub outputs: Vec<Expr>,
}

/// Whether the aggregate only picks one row of each group, and needs all its input for that.
pub fn picks_first_rows(aggregate: &AggregateExec) -> bool {
    let Some(first) = aggregate.aggr_expr().first() else { return false };
    let are_of_one_row = aggregate.aggr_expr().iter().all(|function| {
        (function.fun().inner().as_ref() as &dyn Any).is::<FirstValue>()
            && !(function.ignore_nulls() || function.is_distinct())
            && function.order_bys() == first.order_bys()
    });
    are_of_one_row
        && !first.order_bys().is_empty()
        && aggregate.filter_expr().iter().all(Option::is_none)
        && aggregate.group_expr().is_single()
        && !aggregate.group_expr().expr().is_empty()
        && aggregate.limit_options().is_none()
        && *aggregate.input_order_mode() == InputOrderMode::Linear
}

impl DistinctOn {
    /// `aggregate` reads rows, and not partial results, and [picks first rows](picks_first_rows).
    pub fn of(aggregate: &AggregateExec, columns: &mut TableColumns) -> Translated<Self> {
        let groups = aggregate.group_expr().input_exprs();
        let values = aggregate.aggr_expr().iter().flat_map(|function| function.expressions());
        let outputs =
            groups.iter().cloned().chain(values).map(|expr| columns.view.resolve(&expr)).collect::<Result<_, _>>()?;
        let groups = columns.sort_keys(&groups.into_iter().map(PhysicalSortExpr::new_default).collect::<Vec<_>>())?;
        if groups.iter().any(|key| contains_type(&key.data_type, &DataType::is_floating)) {
            return refuse("groups treat -0.0 and NaN differently from the sort");
        }
        let mut order = columns.sort_keys(aggregate.aggr_expr()[0].order_bys())?;
        order.retain(|key| groups.iter().all(|group| group.column != key.column));
        Ok(Self { groups, order, outputs })
    }
}
