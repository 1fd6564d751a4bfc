//! Which sorts the rule replaces, and that the plans still give stock's answers.

use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::SessionConfig;
use datafusion_gpu_sort::{GpuSortExec, GpuSortRule};

use crate::generate::union_type;
use crate::harness::*;

const ROWS: usize = 5000;

/// Checks the answer, and that `sorts` sorts ran on the device and none anywhere else. Windows and aggregates stay DataFusion's.
async fn on_device_with(config: SessionConfig, sorts: usize, sql: &str) -> Outcome {
    let outcome = run_beside_stock(
        &session(config.set_bool("gpu_sort.windows", false).set_bool("gpu_sort.aggregates", false)),
        ROWS,
        sql,
    )
    .await;
    let plan = outcome.plan_text();
    assert!(!plan.contains(" SortExec") && outcome.sorts().len() == sorts, "{plan}");
    assert!(matches!(outcome.placement(), (1.., 0)), "{plan}");
    outcome
}

async fn on_device(sorts: usize, sql: &str) -> Outcome {
    on_device_with(forced_config(), sorts, sql).await
}

fn ordering(plan: &Arc<dyn ExecutionPlan>, columns: &[&str]) -> LexOrdering {
    LexOrdering::new(columns.iter().map(|name| PhysicalSortExpr::new_default(col(name, &plan.schema()).unwrap())))
        .unwrap()
}

fn sort_each_partition(input: Arc<dyn ExecutionPlan>, keys: &[&str]) -> Arc<dyn ExecutionPlan> {
    Arc::new(SortExec::new(ordering(&input, keys), input).with_preserve_partitioning(true))
}

fn merge(input: Arc<dyn ExecutionPlan>, keys: &[&str]) -> SortPreservingMergeExec {
    SortPreservingMergeExec::new(ordering(&input, keys), input)
}

fn optimize(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    GpuSortRule::new().optimize(plan, forced_config().options()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_by_becomes_one_node() {
    let outcome = on_device(1, "SELECT * FROM t ORDER BY k DESC NULLS LAST, s, id").await;
    let plan = outcome.plan_text();
    let lines: Vec<_> = plan.lines().collect();
    assert_eq!(lines[0], "GpuSortExec: expr=[k@1 DESC NULLS LAST, s@2 ASC NULLS LAST, id@0 ASC NULLS LAST]");
    assert!(lines[1].starts_with("  DataSourceExec: partitions=4") && lines.len() == 2, "{plan}");
    assert!(displayable(outcome.plan.as_ref()).tree_render().to_string().contains("GpuSortExec"));
}

#[tokio::test(flavor = "multi_thread")]
async fn any_expression_is_a_key() {
    on_device(1, "SELECT id FROM t ORDER BY k % 7 DESC, CASE WHEN id % 2 = 0 THEN upper(s) END, -id").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_projection_between_merge_and_sorts_joins_the_node() {
    let session = session(forced_config());
    register_sample(&session, ROWS);
    let sorted = sort_each_partition(plan(&session, "SELECT * FROM t").await, &["k", "id"]);
    let columns = [("s", "text"), ("id", "second"), ("k", "first")];
    let columns = columns.map(|(from, to)| (col(from, &sorted.schema()).unwrap(), to.to_string()));
    let projected = Arc::new(ProjectionExec::try_new(columns, sorted).unwrap());

    for fetch in [None, Some(1234)] {
        let stock: Arc<dyn ExecutionPlan> = Arc::new(merge(projected.clone(), &["first", "second"]).with_fetch(fetch));
        let outcome = execute(&session, optimize(Arc::clone(&stock))).await.unwrap();
        assert!(outcome.plan.is::<GpuSortExec>() && outcome.plan_text().lines().count() == 2);
        assert_eq!(outcome.placement(), (ROWS, 0));
        assert!(Arc::ptr_eq(outcome.plan.properties(), stock.properties()));
        let statistics =
            |plan: &dyn ExecutionPlan| StatisticsContext::new().compute(plan, &StatisticsArgs::new()).unwrap();
        assert_eq!(statistics(outcome.plan.as_ref()), statistics(stock.as_ref()));
        outcome.assert_same_rows(&execute(&session, stock).await.unwrap());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_on_other_keys_than_the_sorts_stays() {
    let session = session(forced_config());
    register_sample(&session, ROWS);
    let sorted = sort_each_partition(plan(&session, "SELECT * FROM t").await, &["id", "k"]);
    let stock: Arc<dyn ExecutionPlan> = Arc::new(merge(sorted, &["id"]));
    let outcome = execute(&session, optimize(Arc::clone(&stock))).await.unwrap();
    assert!(outcome.plan.is::<SortPreservingMergeExec>());
    assert_eq!(outcome.placement(), (ROWS, 0));
    outcome.assert_same_rows(&execute(&session, stock).await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rule_is_idempotent_and_a_plan_runs_twice() {
    let session = session(forced_config());
    let first = run_beside_stock(&session, ROWS, "SELECT * FROM t ORDER BY k, id").await;
    let again = optimize(Arc::clone(&first.plan));
    assert!(Arc::ptr_eq(&again, &first.plan));
    let second = execute(&session, again.reset_state().unwrap()).await.unwrap();
    second.assert_same_rows(&first);
    assert_eq!(second.placement(), (ROWS, 0));
}

/// The node reads such a table by itself where it can, and must not miss what the scan would have done.
#[tokio::test]
async fn an_in_memory_table_keeps_its_projection_and_limit() {
    // The first batch has a field that is nullable, and a null, against the table's schema.
    let nullable = batch(vec![Arc::new(Int32Array::from(vec![Some(5), None])), scattered(2), scattered(2)]);
    let batches = [vec![nullable, batch(vec![scattered(30); 3])]];
    for (is_nullable, limit, batch_rows) in [(true, None, 30), (true, None, 7), (true, Some(9), 30), (false, None, 30)]
    {
        let fields = ["c0", "c1", "c2"].map(|name| Field::new(name, DataType::Int32, is_nullable || name != "c0"));
        let table = MemorySourceConfig::try_new(&batches, Arc::new(Schema::new(fields.to_vec())), Some(vec![2, 0]));
        let scan = DataSourceExec::from_data_source(table.unwrap().with_limit(limit));
        let context = session(forced_config().with_batch_size(batch_rows));
        let stock = sort_each_partition(scan, &["c2", "c0"]);
        let outcomes = (execute(&context, optimize(Arc::clone(&stock))).await, execute(&context, stock).await);
        match outcomes {
            (Ok(actual), Ok(expected)) => {
                assert_eq!(actual.placement(), (limit.unwrap_or(32), 0));
                actual.assert_same_rows(&expected);
            }
            (actual, expected) => assert!(actual.is_err() && expected.is_err() && !is_nullable),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_of_one_partition() {
    on_device_with(forced_config().with_repartition_sorts(false), 1, "SELECT * FROM t ORDER BY s, id").await;
    on_device_with(forced_config().with_target_partitions(1), 1, "SELECT * FROM t ORDER BY s, id").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_keep_their_partitioning() {
    let sql =
        "SELECT id, row_number() OVER (PARTITION BY k ORDER BY s, id), rank() OVER (ORDER BY s) FROM t ORDER BY id";
    assert!(on_device(3, sql).await.plan_text().contains("preserve_partitioning=[true]"));
}

#[tokio::test(flavor = "multi_thread")]
async fn both_sides_of_a_sort_merge_join() {
    let config = forced_config().set_bool("datafusion.optimizer.prefer_hash_join", false);
    let sql = "SELECT a.id, b.id FROM t a JOIN t b ON a.s = b.s AND a.id < b.id ORDER BY 1, 2";
    assert!(on_device_with(config, 3, sql).await.plan_text().contains("SortMergeJoin"));
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_unions_subqueries_and_offsets() {
    on_device(1, "SELECT array_agg(id ORDER BY s, id)[77] FROM t").await;
    on_device(2, "SELECT k, id FROM t WHERE id % 2 = 0 UNION ALL SELECT -k, id FROM t WHERE id % 2 = 1 ORDER BY 1, 2")
        .await;
    on_device(1, "SELECT id FROM t ORDER BY abs(id - (SELECT max(k) FROM t)), id").await;
    on_device(1, "SELECT * FROM t ORDER BY s, id OFFSET 4321").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_iteration_of_a_recursive_query() {
    let sql = "WITH RECURSIVE r AS (
        SELECT id, 0 AS depth FROM t WHERE id < 50
        UNION ALL SELECT id * 3 % 101 + CAST(row_number() OVER (ORDER BY id DESC) AS BIGINT), depth + 1 FROM r WHERE depth < 5
    ) SELECT * FROM r ORDER BY depth, id";
    on_device(2, sql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn copy_writes_in_order() {
    let path = std::env::temp_dir().join(format!("gpu-sort-copy-{}.csv", std::process::id()));
    let sql = format!("COPY (SELECT * FROM t ORDER BY s DESC, id) TO '{}'", path.display());
    let mut files = Vec::new();
    for (session, gpu_rows) in [(session(forced_config()), ROWS), (stock_session(), 0)] {
        register_sample(&session, ROWS);
        assert_eq!(run(&session, &sql).await.placement(), (gpu_rows, 0));
        files.push(std::fs::read_to_string(&path).unwrap());
        std::fs::remove_file(&path).unwrap();
    }
    assert!(files[0] == files[1] && files[0].lines().count() == ROWS + 1);
}

/// Sorts that feed each other must never hold a thread while they wait.
#[test]
fn many_partitions_and_stacked_sorts_share_one_blocking_thread() {
    let config = forced_config().with_target_partitions(24).with_batch_size(16);
    let sql = "SELECT id, sum(n) OVER (PARTITION BY s ORDER BY id) FROM
        (SELECT *, row_number() OVER (PARTITION BY k ORDER BY id DESC) AS n FROM t) ORDER BY 2, 1";
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
    runtime.block_on(on_device_with(config, 3, sql));
}

#[tokio::test(flavor = "multi_thread")]
async fn ordered_or_unbounded_input_and_union_keys_stay_with_stock() {
    let session = session(forced_config());
    register_sample(&session, ROWS);
    let ordered = optimize(sort_each_partition(plan(&session, "SELECT * FROM t").await, &["k"]));
    let sort = optimize(sort_each_partition(ordered, &["k"]));
    assert!(sort.is::<SortExec>());

    let endless = StreamingTableExec::try_new(sort.schema(), Vec::new(), None, Vec::new(), true, None).unwrap();
    assert!(optimize(sort_each_partition(Arc::new(endless), &["k"])).is::<SortExec>());

    let unions = new_null_array(&union_type(), 3);
    register(&session, "u", vec![vec![RecordBatch::try_from_iter([("u", unions)]).unwrap()]]);
    assert!(plan(&session, "SELECT * FROM u ORDER BY u").await.is::<SortExec>());
}
