//! Finished plans that meet the optimizer again.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_gpu_sort::{GpuSortExec, GpuSortRule};

use crate::harness::*;

const ROWS: usize = 5000;

const QUERIES: [&str; 15] = [
    "SELECT * FROM t ORDER BY k, id",
    "SELECT * FROM t ORDER BY k, id LIMIT 3000",
    "SELECT id FROM t ORDER BY s, id LIMIT 2500 OFFSET 70",
    "SELECT id * 2, upper(s) FROM (SELECT * FROM t ORDER BY s, id LIMIT 4000) WHERE k > 10 ORDER BY 2, 1",
    "SELECT id + k, s FROM t ORDER BY s DESC, id OFFSET 4000",
    "SELECT id, rank() OVER (PARTITION BY k ORDER BY s) FROM t ORDER BY id LIMIT 2100",
    "SELECT k, id, row_number() OVER (PARTITION BY k ORDER BY id) AS r FROM t QUALIFY r < 9 ORDER BY k, id",
    "SELECT k, sum(a + b) FROM (SELECT k, rank() OVER (PARTITION BY k, s ORDER BY id) a, \
     rank() OVER (PARTITION BY k ORDER BY id) b FROM t) GROUP BY k ORDER BY k",
    "SELECT id, lag(s) OVER (ORDER BY s, id) FROM t ORDER BY s, id LIMIT 10 OFFSET 2000",
    "SELECT DISTINCT ON (k) k, id FROM t ORDER BY k, s, id",
    "SELECT k, median(id), sum(id), array_agg(id ORDER BY s, id) FROM t GROUP BY k ORDER BY k",
    "SELECT k, count(DISTINCT s) FROM t GROUP BY k ORDER BY 2, 1 LIMIT 3000",
    "SELECT count(*), max(id) FROM (SELECT * FROM t ORDER BY s, id LIMIT 2222)",
    "SELECT * FROM (SELECT id FROM t ORDER BY s, id LIMIT 2000) UNION ALL SELECT -id FROM t ORDER BY 1 LIMIT 6000",
    "SELECT a.id, b.k FROM (SELECT * FROM t ORDER BY s, id LIMIT 2000) a JOIN t b ON a.id = b.id + 1 ORDER BY 1",
];

/// A table whose scan is a plan that the optimizer has finished.
#[derive(Debug)]
struct Planned(DataFrame);

#[async_trait]
impl TableProvider for Planned {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let names = self.0.schema().fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>();
        let picked = columns.map_or(names.clone(), |columns| columns.iter().map(|&index| names[index]).collect());
        self.0.clone().select_columns(&picked)?.create_physical_plan().await
    }
}

/// With our rule alone, nothing puts the stock nodes back before DataFusion's rules see the plan.
fn session_with_rule_alone() -> SessionContext {
    let builder = SessionStateBuilder::new().with_config(forced_config()).with_default_features();
    SessionContext::new_with_state(builder.with_physical_optimizer_rule(Arc::new(GpuSortRule::new())).build())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_plans_its_own_sort_obeys_the_query_around_it() {
    let sessions = [stock_session(), session(forced_config()), session(stock_config()), session_with_rule_alone()];
    for session in &sessions {
        register_sample(session, ROWS);
        let inner = session.sql("SELECT * FROM t ORDER BY s, id LIMIT 3000").await.unwrap();
        session.register_table("planned", Arc::new(Planned(inner))).unwrap();
    }
    for sql in [
        "SELECT * FROM planned LIMIT 5",
        "SELECT k FROM planned LIMIT 5 OFFSET 2998",
        "SELECT * FROM planned LIMIT 4000",
        "SELECT count(*) FROM (SELECT * FROM planned LIMIT 7)",
        "SELECT * FROM planned WHERE k < 3 ORDER BY id",
        "SELECT id FROM planned ORDER BY id DESC LIMIT 5",
        "SELECT * FROM planned ORDER BY s, id LIMIT 5",
    ] {
        let expected = run(&sessions[0], sql).await;
        for session in &sessions[1..] {
            run(session, sql).await.assert_same_rows(&expected);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn optimizing_twice_changes_no_answer() {
    let session = session(forced_config());
    for sql in QUERIES {
        let once = run_beside_stock(&session, ROWS, sql).await;
        let state = session.state();
        let mut rules = state.physical_optimizers().iter();
        let twice = rules.try_fold(plan(&session, sql).await, |plan, rule| rule.optimize(plan, state.config_options()));
        let twice = execute(&session, twice.unwrap()).await.unwrap();
        twice.assert_same_rows(&once);
        assert!(matches!(twice.placement(), (1.., 0)), "{}", twice.plan_text());
    }
}

/// Rules that run without the others may drop the order of a result, for stock plans too, but never a row.
#[tokio::test(flavor = "multi_thread")]
async fn no_stock_rule_changes_the_rows_of_a_plan_with_our_nodes() {
    let session = session(forced_config());
    let lines = |outcome: &Outcome| {
        let mut lines: Vec<_> = outcome.text().lines().map(String::from).collect();
        lines.sort();
        lines
    };
    for sql in QUERIES {
        let expected = lines(&run_beside_stock(&session, ROWS, sql).await);
        let mut changed = plan(&session, sql).await;
        for rule in PhysicalOptimizer::new().rules {
            changed = rule.optimize(changed, session.state().config_options()).unwrap();
        }
        let outcome = execute(&session, changed).await.unwrap();
        assert!(lines(&outcome) == expected, "{}", outcome.plan_text());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_fetch_gives_a_node_with_that_limit() {
    let session = session(warm_config());
    register_sample(&session, ROWS);
    for sql in ["SELECT * FROM t ORDER BY s, id LIMIT 3000", "SELECT k FROM t ORDER BY s, id"] {
        let (whole, all_rows) = (plan(&session, sql).await, run(&session, sql.trim_end_matches("LIMIT 3000")).await);
        for limit in [Some(5), Some(2500), None] {
            let limited = whole.clone().reset_state().unwrap().with_fetch(limit).unwrap();
            assert!(limited.is::<GpuSortExec>() && limited.fetch() == limit);
            assert_eq!(matches!(limited.cardinality_effect(), CardinalityEffect::Equal), limit.is_none());
            let outcome = execute(&session, limited).await.unwrap();
            let first_rows = all_rows.batches[0].slice(0, limit.unwrap_or(ROWS));
            assert!(outcome.batches == [first_rows], "{}", outcome.plan_text());
            assert_eq!(outcome.cpu_reason().contains("TopK"), limit == Some(5));
        }
    }
}
