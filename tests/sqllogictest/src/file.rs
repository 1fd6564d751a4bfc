//! Runs one file on both sides, and judges each record.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use datafusion::common::config::ConfigOptions;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::{GpuAggregateExec, GpuSortExec, GpuSortSessionExt, GpuWindowExec};
use datafusion_sqllogictest::{
    DFColumnType, DataFusion, TestContext, df_value_validator, setup_scratch_dir, value_normalizer,
};
use futures::FutureExt;
use indicatif::ProgressBar;
use sqllogictest::{
    AsyncDB, MakeConnection, QueryExpect, Record, Runner, SortMode, TestErrorKind, strict_column_validator,
};

use crate::Result;
use crate::ties::differs_only_in_ties;

/// Parts of the queries that expect a weight of six digits, and the refusal of two orders.
const CORRECTED: [&str; 2] = [
    "percentile_cont(0.3) within group (order by v) from (values (10),",
    "nth_value(c, 2 order by c asc), nth_value(c, 3 order by d asc)",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passes,
    PlanText,
    ListsOptions,
    TiedRows,
    UnorderedGroups,
    Corrected,
    FailsOnStock,
    Fails,
}

impl Verdict {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Passes => "pass on stock and with the plugin",
            Self::PlanText => "differ in plan text",
            Self::ListsOptions => "list all options, which now include gpu_sort.*",
            Self::TiedRows => "differ in the order of tied rows",
            Self::UnorderedGroups => "differ in the order of groups, and ask for none",
            Self::Corrected => "expect a fault of stock that the plugin corrects",
            Self::FailsOnStock => "fail on stock, mostly for data that the crate does not ship",
            Self::Fails => "fail only with the plugin",
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub verdicts: Vec<Verdict>,
    pub device_sorts: usize,
    /// Window nodes of all kinds that have returned rows, and those of them that the device computed.
    pub windows: usize,
    pub device_windows: usize,
    pub device_aggregates: usize,
    pub cpu_reasons: Vec<String>,
}

/// A last optimizer rule that only remembers the GPU sorts, aggregates and all windows of each plan, for their metrics.
#[derive(Debug, Default)]
struct Observer(Mutex<Vec<Arc<dyn ExecutionPlan>>>);

impl PhysicalOptimizerRule for Observer {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        self.0.lock().unwrap().extend(observed_nodes(&plan));
        Ok(plan)
    }

    fn name(&self) -> &str {
        "Observer"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn observed_nodes(plan: &Arc<dyn ExecutionPlan>) -> Vec<Arc<dyn ExecutionPlan>> {
    let is_wanted = plan.is::<GpuSortExec>() || plan.is::<GpuAggregateExec>() || plan.name().contains("Window");
    plan.children().into_iter().flat_map(observed_nodes).chain(is_wanted.then(|| Arc::clone(plan))).collect()
}

impl Observer {
    fn take(&self) -> Vec<Arc<dyn ExecutionPlan>> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

pub async fn run(root: PathBuf, path: PathBuf, device: String) -> Result<Report> {
    let name = path.strip_prefix(root)?;
    let mut report = Report::default();
    let Some(stock) = TestContext::try_new_for_test_file(name).await else { return Ok(report) };
    let Some(plugin) = TestContext::try_new_for_test_file(name).await else { return Ok(report) };
    let observer = force_onto(&device, plugin.session_ctx())?;
    let mut records = sqllogictest::parse_file::<DFColumnType>(&path)?;
    records.truncate(records.iter().position(|record| matches!(record, Record::Halt { .. })).unwrap_or(records.len()));

    setup_scratch_dir(name)?;
    let mut runner = runner_for(stock.session_ctx(), name);
    let mut passes_on_stock = Vec::new();
    for record in &records {
        passes_on_stock.push(run_record(&mut runner, record).await.is_ok());
    }

    setup_scratch_dir(name)?;
    let mut runner = runner_for(plugin.session_ctx(), name);
    for (record, passes_on_stock) in records.iter().zip(passes_on_stock) {
        let outcome = run_record(&mut runner, record).await;
        let sorts = observer.take();
        report.count(&sorts);
        let (Record::Query { sql, .. } | Record::Statement { sql, .. }) = record else { continue };
        let sql = sql.to_lowercase();
        report.verdicts.push(match outcome {
            _ if !passes_on_stock => Verdict::FailsOnStock,
            Ok(()) => Verdict::Passes,
            Err(Failure { other_rows: true, .. }) if is_explain(&sql) => Verdict::PlanText,
            Err(Failure { other_rows: true, .. }) if sql.starts_with("show all") => Verdict::ListsOptions,
            Err(Failure { other_rows: true, .. }) if differs_only_in_ties(plugin.session_ctx(), &sorts).await => {
                Verdict::TiedRows
            }
            Err(Failure { other_rows: true, .. })
                if !asks_for_order(&sql)
                    && sorts.iter().any(|node| node.is::<GpuAggregateExec>())
                    && run_record(&mut runner, &in_any_order(record)).await.is_ok() =>
            {
                observer.take();
                Verdict::UnorderedGroups
            }
            Err(_) if CORRECTED.iter().any(|part| sql.contains(part)) => Verdict::Corrected,
            Err(Failure { message, .. }) => {
                println!("{message}");
                Verdict::Fails
            }
        });
    }
    Ok(report)
}

fn is_explain(sql: &str) -> bool {
    sql.lines().map(str::trim).find(|line| !line.starts_with("--")).is_some_and(|line| line.starts_with("explain"))
}

/// Whether there is an `ORDER BY` outside all parentheses.
fn asks_for_order(sql: &str) -> bool {
    sql.match_indices("order by").any(|(at, _)| sql[..at].matches('(').count() == sql[..at].matches(')').count())
}

fn in_any_order(record: &Record<DFColumnType>) -> Record<DFColumnType> {
    let mut record = record.clone();
    if let Record::Query { expected: QueryExpect::Results { sort_mode, results, .. }, .. } = &mut record {
        *sort_mode = Some(SortMode::RowSort);
        results.sort();
    }
    record
}

impl Report {
    fn count(&mut self, sorts: &[Arc<dyn ExecutionPlan>]) {
        for node in sorts {
            let count = |name| node.metrics().and_then(|it| it.sum(|metric| metric.value().name() == name));
            let has_any = |name| usize::from(count(name).is_some_and(|rows| rows.as_usize() > 0));
            if let Some(sort) = node.downcast_ref::<GpuSortExec>() {
                self.device_sorts += has_any("gpu_rows");
                self.cpu_reasons.extend(sort.cpu_reason());
            } else if let Some(aggregate) = node.downcast_ref::<GpuAggregateExec>() {
                self.device_aggregates += has_any("gpu_rows");
                self.cpu_reasons.extend(aggregate.cpu_reason());
            } else {
                self.windows += has_any("output_rows").max(has_any("gpu_rows"));
                self.device_windows += has_any("gpu_rows");
                self.cpu_reasons.extend(node.downcast_ref().and_then(GpuWindowExec::cpu_reason));
            }
        }
    }
}

/// The fallback stays on, because some files set a memory limit. The report counts its uses.
fn force_onto(device: &str, session: &SessionContext) -> Result<Arc<Observer>> {
    let observer = Arc::new(Observer::default());
    let builder = SessionStateBuilder::new_from_existing(session.state()).with_gpu_sort();
    let mut state = builder.with_physical_optimizer_rule(observer.clone()).build();
    // Rebuilding registers the functions in any order, so one's alias may have displaced another's name.
    for (name, function) in session.state().scalar_functions() {
        if function.name() == name && state.scalar_functions().get(name) != Some(function) {
            state.register_udf(Arc::clone(function))?;
        }
    }
    state.config_mut().options_mut().set("gpu_sort.device", device)?;
    state.config_mut().options_mut().set("gpu_sort.min_rows", "0")?;
    *session.state_ref().write() = state;
    Ok(observer)
}

fn runner_for(
    session: &SessionContext,
    name: &Path,
) -> Runner<DataFusion, impl MakeConnection<Conn = DataFusion, MakeFuture: Send> + use<>> {
    let (session, name) = (session.clone(), name.to_owned());
    let mut runner = Runner::new(move || {
        std::future::ready(Ok(DataFusion::new(session.clone(), name.clone(), ProgressBar::hidden())))
    });
    runner.add_label("Datafusion");
    runner.with_column_validator(strict_column_validator);
    runner.with_normalizer(value_normalizer);
    runner.with_validator(df_value_validator);
    runner
}

struct Failure {
    message: String,
    /// Whether the query ran, but returned something else.
    other_rows: bool,
}

async fn run_record<D: AsyncDB, M: MakeConnection<Conn = D>>(
    runner: &mut Runner<D, M>,
    record: &Record<D::ColumnType>,
) -> std::result::Result<(), Failure> {
    match AssertUnwindSafe(runner.run_async(record.clone())).catch_unwind().await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => {
            let other_rows = matches!(error.kind(), TestErrorKind::QueryResultMismatch { .. });
            Err(Failure { message: error.to_string(), other_rows })
        }
        Err(_) => Err(Failure { message: format!("a panic in {record}"), other_rows: false }),
    }
}
