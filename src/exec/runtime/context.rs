//! A task's context, to be changed for the nodes below one of ours.

use datafusion::execution::TaskContext;

/// Nodes that are planned already look up no functions, so those are not copied.
pub fn copy_of(context: &TaskContext) -> TaskContext {
    TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone(),
        Default::default(),
        Default::default(),
        Default::default(),
        Default::default(),
        context.runtime_env(),
    )
}
