//! Frames whose offsets are too large for stock.
//!
//! It adds a `ROWS` or `GROUPS` offset to a row's number, which wraps round. And it takes a `RANGE` offset that the key's type
//! cannot hold for `UNBOUNDED`, although 200 before the TINYINT 127 is -73.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, WindowFrame, WindowFrameBound, WindowFrameUnits, cast,
};
use datafusion::optimizer::AnalyzerRule;

use super::logical::{input_schema, keys_of, rewrite_window_functions};
use crate::options::GpuSortOptions;

/// No partition has so many rows, and a row's number can be added to it.
pub const MAX_STEPS: u64 = usize::MAX as u64 / 4;

pub fn with_reachable_steps(frame: &WindowFrame) -> WindowFrame {
    let reachable = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::Following(ScalarValue::UInt64(Some(steps))) if frame.units != WindowFrameUnits::Range => {
            WindowFrameBound::Following(MAX_STEPS.min(*steps).into())
        }
        other => other.clone(),
    };
    WindowFrame::new_bounds(frame.units, reachable(&frame.start_bound), reachable(&frame.end_bound))
}

/// Casts a narrow integer key to 64 bits if an offset needs that. It must run before DataFusion's type coercion.
#[derive(Debug)]
pub struct WidenRangeKeys;

impl AnalyzerRule for WidenRangeKeys {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !GpuSortOptions::of(config).enabled {
            return Ok(plan);
        }
        rewrite_window_functions(plan, |function, node| {
            // The functions of one node must keep the same keys.
            for neighbour in &node.window_expr {
                if let Expr::WindowFunction(neighbour) = neighbour.clone().unalias()
                    && let Some((narrow, wide_type)) = key_to_widen(&neighbour, input_schema(node))
                {
                    for key in keys_of(function).filter(|key| *key == narrow) {
                        *key = cast(narrow.clone(), wide_type.clone());
                    }
                }
            }
            Ok(())
        })
    }

    fn name(&self) -> &str {
        "GpuWindowRangeRule"
    }
}

fn key_to_widen<'a>(function: &'a WindowFunction, schema: &DFSchema) -> Option<(&'a Expr, DataType)> {
    let frame = &function.params.window_frame;
    let key = &function.params.order_by.first().filter(|_| frame.units == WindowFrameUnits::Range)?.expr;
    let key_type = match key.get_type(schema).ok()? {
        DataType::Dictionary(_, values) => *values,
        plain => plain,
    };
    let wide_type = match key_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 => DataType::Int64,
        DataType::UInt8 | DataType::UInt16 | DataType::UInt32 => DataType::UInt64,
        _ => return None,
    };
    // Until the coercion, an offset is the text that was typed.
    let is_too_large = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::Preceding(text @ ScalarValue::Utf8(_))
        | WindowFrameBound::Following(text @ ScalarValue::Utf8(_)) => {
            text.cast_to(&key_type).is_err() && text.cast_to(&wide_type).is_ok()
        }
        _ => false,
    };
    (is_too_large(&frame.start_bound) || is_too_large(&frame.end_bound)).then_some((key, wide_type))
}
