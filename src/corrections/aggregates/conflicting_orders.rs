//! Stock sorts the input of `string_agg` and `nth_value`, and so refuses two of them in orders that one sort cannot give.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::functions_aggregate::nth_value::NthValueAgg;
use datafusion::functions_aggregate::string_agg::StringAgg;
use datafusion::logical_expr::expr::{AggregateFunction, Sort};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, Aggregate, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, Signature};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr::expressions::Literal;

use crate::functions::{Collected, first_argument};
use crate::options::GpuSortOptions;

/// Where their orders conflict, has each of those functions sort its own values.
#[derive(Debug)]
pub struct SortConflictingOrders;

impl AnalyzerRule for SortConflictingOrders {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !GpuSortOptions::of(config).enabled {
            return Ok(plan);
        }
        let rewritten = plan.transform_up_with_subqueries(|node| {
            if !matches!(&node, LogicalPlan::Aggregate(aggregate) if has_conflict(aggregate)?) {
                return Ok(Transformed::no(node));
            }
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                let rewritten = expr.transform_up(|mut part| match &mut part {
                    Expr::AggregateFunction(call) if needs_sorted_input(call) => {
                        call.func = Arc::new(SelfSorting::of(AggregateUDF::clone(&call.func)));
                        Ok(Transformed::yes(part))
                    }
                    _ => Ok(Transformed::no(part)),
                });
                Ok(rewritten?.update_data(|expr| name.restore(expr)))
            })
        });
        rewritten.data()
    }

    fn name(&self) -> &str {
        "GpuAggregateOrdersRule"
    }
}

fn needs_sorted_input(call: &AggregateFunction) -> bool {
    (call.func.inner().is::<StringAgg>() || call.func.inner().is::<NthValueAgg>()) && !call.params.order_by.is_empty()
}

fn has_conflict(aggregate: &Aggregate) -> Result<bool> {
    let mut orders: Vec<&[Sort]> = Vec::new();
    for expr in &aggregate.aggr_expr {
        expr.apply(|part| {
            if let Expr::AggregateFunction(call) = part
                && needs_sorted_input(call)
            {
                orders.push(&call.params.order_by);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    let agree = |a: &[Sort], b: &[Sort]| {
        a.iter().zip(b).all(|(a, b)| a == b) || a.iter().zip(b).all(|(a, b)| a.reverse() == *b)
    };
    Ok(!orders.iter().all(|a| orders.iter().all(|b| agree(a, b))))
}

/// It has another name, so that no plan is decoded with stock's function, whose input would not be sorted.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SelfSorting {
    pub stock: AggregateUDF,
    name: String,
}

impl SelfSorting {
    fn of(stock: AggregateUDF) -> AggregateUDF {
        Self { name: format!("sorting_{}", stock.name()), stock }.into()
    }

    #[cfg(any(feature = "proto", feature = "ballista"))]
    pub fn all() -> [AggregateUDF; 2] {
        [StringAgg::new().into(), NthValueAgg::new().into()].map(Self::of)
    }
}

impl AggregateUDFImpl for SelfSorting {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _is_ordered: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let is_distinct = args.is_distinct && self.stock.inner().is::<StringAgg>();
        ArrayAgg::default().state_fields(StateFieldsArgs { is_distinct, ..args })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        // That of `string_agg` does sort. That of `nth_value` has checked `n`.
        let stock = self.stock.accumulator(args.clone())?;
        let Some(&ScalarValue::Int64(Some(n))) = args.exprs[1].downcast_ref().map(Literal::value) else {
            return Ok(stock);
        };
        let order_bys = args.order_bys;
        let list = ArrayAgg::default().accumulator(AccumulatorArgs {
            order_bys,
            is_distinct: false,
            ..first_argument(args)
        })?;
        Ok(Collected::in_order(list, order_bys.len(), Arc::new(move |lists| nth_items(&lists, n))))
    }
}

fn nth_items(lists: &ListArray, n: i64) -> Result<ArrayRef> {
    let rows = lists.offsets().windows(2).map(|ends| {
        let items = i64::from(ends[0])..i64::from(ends[1]);
        let row = if n > 0 { items.start.saturating_add(n - 1) } else { items.end + n };
        items.contains(&row).then_some(row as u32)
    });
    Ok(take(lists.values(), &rows.collect::<UInt32Array>(), None)?)
}
