//! What a node needs to be decoded, beyond what `datafusion-proto` carries of its stock nodes.
//!
//! That forgets `IGNORE NULLS`, and whether the optimizer has reversed a function. So the payload is: whether the node
//! keeps its order, and then for each stock node, from the lowest up, a byte for each of its functions and [`END_OF_NODE`].

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::logical_expr::WindowFunctionDefinition;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, create_window_expr};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, WindowExpr};

use super::translate::{Modifiers, as_built_in, window_functions};
use crate::exec::stock::StockNodes;

const IS_REVERSED: u8 = 1;
const IGNORES_NULLS: u8 = 2;
const END_OF_NODE: u8 = u8::MAX;

type Plan = Arc<dyn ExecutionPlan>;

pub fn encode(stock: &StockNodes, keeps_order: bool) -> Result<Vec<u8>> {
    let mut payload = vec![keeps_order.into()];
    for node in stock.as_slice() {
        for window in window_functions(node.as_ref()).unwrap_or_default() {
            let modifiers = as_built_in(window.as_ref()).map_or(Ok(Modifiers::default()), Modifiers::of);
            let Modifiers { is_reversed, ignore_nulls } =
                modifiers.map_err(|refusal| internal_datafusion_err!("{}", refusal.0))?;
            payload.push(IS_REVERSED * u8::from(is_reversed) + IGNORES_NULLS * u8::from(ignore_nulls));
        }
        payload.push(END_OF_NODE);
    }
    Ok(payload)
}

/// The stock nodes under `top` as they were before they were encoded, and whether their order is kept.
pub fn decode(payload: &[u8], top: &Plan) -> Result<(StockNodes, bool)> {
    let [keeps_order, of_nodes @ .., END_OF_NODE] = payload else {
        return internal_err!("a GpuWindowExec is cut short");
    };
    let of_nodes: Vec<_> = of_nodes.split(|&byte| byte == END_OF_NODE).collect();
    let decoded = StockNodes::from_top(top, of_nodes.len());
    let top =
        decoded.as_slice().iter().zip(&of_nodes).try_fold(Arc::clone(decoded.input()?), |input, (node, flags)| {
            match window_functions(node.as_ref()).filter(|_| flags.iter().any(|&flags| flags != 0)) {
                Some(windows) => window_over(input, node, windows, flags),
                None => replace_children_if_necessary(Arc::clone(node), vec![input]),
            }
        });
    Ok((StockNodes::from_top(&top?, of_nodes.len()), *keeps_order != 0))
}

fn window_over(input: Plan, node: &Plan, windows: &[Arc<dyn WindowExpr>], flags: &[u8]) -> Result<Plan> {
    let restored = windows.iter().zip(flags).map(|(window, flags)| {
        let rebuild = |window: &Arc<dyn WindowExpr>| {
            let Some(function) = as_built_in(window.as_ref()) else { return Ok(Arc::clone(window)) };
            create_window_expr(
                &WindowFunctionDefinition::WindowUDF(Arc::clone(function.fun())),
                window.name().into(),
                function.args(),
                window.partition_by(),
                window.order_by(),
                Arc::clone(window.get_window_frame()),
                input.schema(),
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
    let restored = restored.collect::<Result<_>>()?;
    Ok(match (node.downcast_ref::<BoundedWindowAggExec>(), node.downcast_ref::<WindowAggExec>()) {
        (Some(bounded), _) => {
            let can_repartition = !bounded.partition_keys().is_empty();
            Arc::new(BoundedWindowAggExec::try_new(restored, input, InputOrderMode::Sorted, can_repartition)?)
        }
        (_, whole) => {
            Arc::new(WindowAggExec::try_new(restored, input, whole.is_some_and(|it| !it.partition_keys().is_empty()))?)
        }
    })
}
