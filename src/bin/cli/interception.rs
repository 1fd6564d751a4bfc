//! Steps in between `datafusion-cli`'s planning of a statement, which sets up object stores, and its printing.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::common::config::ExtensionOptions;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement};
use datafusion::object_store::ObjectStore;
use datafusion::prelude::{DataFrame, SessionContext, lit};
use datafusion_cli::cli_context::CliSessionContext;
use datafusion_gpu_sort::GpuSortOptions;
use parking_lot::Mutex;

use crate::files::execute_over_files;

pub struct Interception<'a> {
    session: &'a SessionContext,
    /// If present, it runs in place of what the library has planned.
    planned: Option<LogicalPlan>,
    /// If present, a statement's result is put here, and the library gets an empty one to print.
    result: Option<Mutex<Option<DataFrame>>>,
}

impl<'a> Interception<'a> {
    pub fn new(session: &'a SessionContext, planned: Option<LogicalPlan>, takes_result: bool) -> Self {
        Self { session, planned, result: takes_result.then(Mutex::default) }
    }

    pub fn into_result(self) -> Option<DataFrame> {
        self.result?.into_inner()
    }
}

#[async_trait]
impl CliSessionContext for Interception<'_> {
    async fn execute_logical_plan(&self, plan: LogicalPlan) -> Result<DataFrame> {
        let frame = execute_over_files(self.session, reset_as_set(self.planned.clone().unwrap_or(plan))).await?;
        let Some(result) = &self.result else {
            // The library panics when it cuts a table without columns short, such as that of `FROM t`.
            let is_blank =
                frame.schema().fields().is_empty() && !matches!(frame.logical_plan(), LogicalPlan::EmptyRelation(_));
            return if is_blank { frame.select([lit("").alias("")]) } else { Ok(frame) };
        };
        *result.lock() = Some(frame);
        self.session.read_empty()?.limit(0, Some(0))
    }

    fn task_ctx(&self) -> Arc<TaskContext> {
        self.session.task_ctx()
    }

    fn session_state(&self) -> SessionState {
        self.session.state()
    }

    fn register_object_store(&self, url: &url::Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.session.register_object_store(url, store)
    }

    fn register_table_options_extension_from_scheme(&self, scheme: &str) {
        self.session.register_table_options_extension_from_scheme(scheme);
    }
}

/// DataFusion's `RESET` does not reach an extension's options, so ours are set to their defaults.
fn reset_as_set(plan: LogicalPlan) -> LogicalPlan {
    match plan {
        LogicalPlan::Statement(Statement::ResetVariable(reset)) if reset.variable.starts_with("gpu_sort.") => {
            let default = GpuSortOptions::default().entries().into_iter().find(|entry| entry.key == reset.variable);
            let value = default.and_then(|entry| entry.value).unwrap_or_else(|| "auto".into());
            LogicalPlan::Statement(Statement::SetVariable(SetVariable { variable: reset.variable, value }))
        }
        other => other,
    }
}
