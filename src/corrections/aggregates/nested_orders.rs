//! Stock's ordered aggregates compare structs and lists as scalar values, which put the nulls within them in another place than a sort does.

use std::sync::Arc;

use datafusion::arrow::array::{Array, LargeBinaryArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::options::GpuSortOptions;

/// Orders by the bytes of each nested key in Arrow's row format. The optimizer has to do that, since it makes the aggregates of `DISTINCT ON`.
#[derive(Debug)]
pub struct FlattenNestedOrders;

impl OptimizerRule for FlattenNestedOrders {
    fn name(&self) -> &str {
        "GpuNestedOrdersRule"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let input = match &node {
            LogicalPlan::Aggregate(it)
                if it.aggr_expr.iter().any(is_ordered) && GpuSortOptions::of(&config.options()).enabled =>
            {
                it.input.schema()
            }
            _ => return Ok(Transformed::no(node)),
        };
        let (input, names) = (Arc::clone(input), NamePreserver::new(&node));
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            let rewritten = expr.transform_up(|mut part| {
                let has_changed =
                    if let Expr::AggregateFunction(call) = &mut part { flatten(call, &input)? } else { false };
                Ok(Transformed::new_transformed(part, has_changed))
            });
            Ok(rewritten?.update_data(|expr| name.restore(expr)))
        })
    }
}

fn is_ordered(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::AggregateFunction(call) if !call.params.order_by.is_empty())))
        .unwrap_or(false)
}

/// Returns whether the call has changed.
fn flatten(call: &mut AggregateFunction, input: &DFSchema) -> Result<bool> {
    let mut has_changed = false;
    // These sort their own values, and take only a direction from the order.
    if call.params.distinct || call.func.supports_within_group_clause() {
        return Ok(false);
    }
    for key in &mut call.params.order_by {
        let data_type = key.expr.get_type(input)?;
        if data_type.is_nested() && RowConverter::supports_fields(&[SortField::new(data_type)]) {
            *key = order_key().call(vec![key.expr.clone(), lit(!key.asc), lit(key.nulls_first)]).sort(true, true);
            has_changed = true;
        }
    }
    Ok(has_changed)
}

pub fn order_key() -> Arc<ScalarUDF> {
    Arc::new(OrderKey(Signature::any(3, Volatility::Immutable)).into())
}

/// Its arguments are a value, whether it descends, and whether its nulls come first.
#[derive(Debug, PartialEq, Eq, Hash)]
struct OrderKey(Signature);

impl ScalarUDFImpl for OrderKey {
    fn name(&self) -> &str {
        "gpu_order_key"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _types: &[DataType]) -> Result<DataType> {
        Ok(DataType::LargeBinary)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_set = |index: usize| matches!(call.args[index], ColumnarValue::Scalar(ScalarValue::Boolean(Some(true))));
        let values = call.args[0].to_array(call.number_rows)?;
        let field = SortField::new_with_options(values.data_type().clone(), SortOptions::new(is_set(1), is_set(2)));
        let rows = RowConverter::new(vec![field])?.convert_columns(&[values])?;
        Ok(ColumnarValue::Array(Arc::new(LargeBinaryArray::from_iter_values(rows.iter()))))
    }
}
