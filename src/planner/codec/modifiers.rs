//! What `datafusion-proto` forgets of a stock window: `IGNORE NULLS`, and whether the optimizer has reversed a function.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, not_impl_err};
use datafusion::logical_expr::WindowFunctionDefinition;
use datafusion::physical_plan::windows::create_window_expr;
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};

use crate::corrections::{BuiltIn, has_filter, window_functions, with_window_functions};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone, PartialEq, prost::Message)]
pub struct SentModifiers {
    #[prost(bool, tag = 1)]
    is_reversed: bool,
    #[prost(bool, tag = 2)]
    ignore_nulls: bool,
}

/// Those of each function of the window `node`.
pub fn modifiers_of(node: &Plan) -> Result<Vec<SentModifiers>> {
    let encode = |window: &Arc<dyn WindowExpr>| {
        if has_filter(window.as_ref()) {
            return not_impl_err!(
                "{} would lose its FILTER. Plan it in a session that has with_gpu_sort",
                window.name()
            );
        }
        let Some(BuiltIn { modifiers, .. }) = BuiltIn::of(window.as_ref()) else { return Ok(SentModifiers::default()) };
        Ok(SentModifiers { is_reversed: modifiers.is_reversed, ignore_nulls: modifiers.ignore_nulls })
    };
    window_functions(node.as_ref()).unwrap_or_default().iter().map(encode).collect()
}

/// The window `node`, which has been decoded, as it was before it was encoded.
pub fn restore_modifiers(node: &Plan, sent: &[SentModifiers]) -> Result<Plan> {
    let windows = window_functions(node.as_ref()).unwrap_or_default();
    let restored = windows.iter().zip(sent).map(|(window, sent)| {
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
                sent.ignore_nulls,
                false,
                None,
            )
        };
        let reverse = |window: &Arc<dyn WindowExpr>| {
            window.get_reverse_expr().ok_or_else(|| internal_datafusion_err!("{} cannot be reversed", window.name()))
        };
        // Only reversing sets the flag. So this builds the window as it was written, and reverses that.
        if sent.is_reversed { reverse(&rebuild(&reverse(window)?)?) } else { rebuild(window) }
    });
    with_window_functions(node, restored.collect::<Result<_>>()?)
}
