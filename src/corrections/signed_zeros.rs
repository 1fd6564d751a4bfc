//! `=` and `GROUP BY` take `-0.0` and `0.0` for one value, but stock's windows do not.
//!
//! Adding `0.0` changes `-0.0` to `0.0`, and no other float. So it is added to each key, before any sort is planned.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Literal};

use super::logical::{input_schema, keys_of, rewrite_window_functions};
use crate::options::GpuSortOptions;

#[derive(Debug)]
pub struct MergeSignedZeros;

impl AnalyzerRule for MergeSignedZeros {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !GpuSortOptions::of(config).enabled {
            return Ok(plan);
        }
        rewrite_window_functions(plan, |function, node| {
            keys_of(function).try_for_each(|key| merge_zeros(key, input_schema(node)))?;
            match function.params.args.first_mut() {
                Some(value) if function.params.distinct => merge_zeros(value, input_schema(node)),
                _ => Ok(()),
            }
        })
    }

    fn name(&self) -> &str {
        "GpuWindowZerosRule"
    }
}

fn merge_zeros(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let is_merged = matches!(expr, Expr::BinaryExpr(sum) if sum.op == Operator::Plus && sum.right.as_literal().is_some_and(is_zero));
    let value_type = match expr.get_type(schema)? {
        DataType::Dictionary(_, values) => *values,
        DataType::RunEndEncoded(_, values) => values.data_type().clone(),
        plain => plain,
    };
    if value_type.is_floating() && !is_merged {
        *expr = expr.clone().cast_to(&value_type, schema)? + lit(ScalarValue::new_zero(&value_type)?);
    }
    Ok(())
}

/// `expr + 0.0` if it is a float, which has `data_type`.
pub fn merging_zeros(expr: Arc<dyn PhysicalExpr>, data_type: &DataType) -> Result<Arc<dyn PhysicalExpr>> {
    if !data_type.is_floating() || before_merging_zeros(&expr).is_some() {
        return Ok(expr);
    }
    Ok(Arc::new(BinaryExpr::new(expr, Operator::Plus, Arc::new(Literal::new(ScalarValue::new_zero(data_type)?)))))
}

/// The `x` of `x + 0.0`. The device orders by that sum without computing it.
pub fn before_merging_zeros(key: &Arc<dyn PhysicalExpr>) -> Option<&Arc<dyn PhysicalExpr>> {
    let sum = key.downcast_ref::<BinaryExpr>().filter(|sum| *sum.op() == Operator::Plus)?;
    is_zero(sum.right().downcast_ref::<Literal>()?.value()).then(|| sum.left())
}

/// Scalars compare by their bits, so `-0.0` is not this zero.
fn is_zero(value: &ScalarValue) -> bool {
    value.data_type().is_floating() && ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
}
