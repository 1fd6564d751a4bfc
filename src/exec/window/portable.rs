//! What `datafusion-proto` forgets of a stock window: `IGNORE NULLS`, and whether the optimizer has reversed a function.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, not_impl_err};
use datafusion::logical_expr::WindowFunctionDefinition;
use datafusion::physical_plan::windows::create_window_expr;
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};

use crate::corrections::{BuiltIn, has_filter, window_functions, with_window_functions};

const IS_REVERSED: u8 = 1;
const IGNORES_NULLS: u8 = 2;

type Plan = Arc<dyn ExecutionPlan>;

/// A byte for each function of the window `node`.
pub fn encode_modifiers(node: &Plan) -> Result<Vec<u8>> {
    let encode = |window: &Arc<dyn WindowExpr>| {
        if has_filter(window.as_ref()) {
            return not_impl_err!(
                "{} would lose its FILTER. Plan it in a session that has with_gpu_sort",
                window.name()
            );
        }
        Ok(BuiltIn::of(window.as_ref()).map_or(0, |BuiltIn { modifiers, .. }| {
            IS_REVERSED * u8::from(modifiers.is_reversed) + IGNORES_NULLS * u8::from(modifiers.ignore_nulls)
        }))
    };
    window_functions(node.as_ref()).unwrap_or_default().iter().map(encode).collect()
}

/// The window `node`, which has been decoded, as it was before it was encoded.
pub fn restore_modifiers(node: &Plan, payload: &[u8]) -> Result<Plan> {
    let windows = window_functions(node.as_ref()).unwrap_or_default();
    let restored = windows.iter().zip(payload).map(|(window, flags)| {
        let rebuild = |window: &Arc<dyn WindowExpr>| {
            let Some(built_in) = BuiltIn::of(window.as_ref()) else { return Ok(Arc::clone(window)) };
            create_window_expr(
                &WindowFunctionDefinition::WindowUDF(Arc::clone(built_in.function)),
                window.name().into(),
                built_in.expr.args(),
                window.partition_by(),
                window.order_by(),
                Arc::clone(window.get_window_frame()),
                node.children()[0].schema(),
                flags & IGNORES_NULLS != 0,
                false,
                None,
            )
        };
        let reverse = |window: &Arc<dyn WindowExpr>| {
            window.get_reverse_expr().ok_or_else(|| internal_datafusion_err!("{} cannot be reversed", window.name()))
        };
        // Only reversing sets the flag. So this builds the window as it was written, and reverses that.
        if flags & IS_REVERSED != 0 { reverse(&rebuild(&reverse(window)?)?) } else { rebuild(window) }
    });
    with_window_functions(node, restored.collect::<Result<_>>()?)
}
