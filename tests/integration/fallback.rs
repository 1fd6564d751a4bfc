//! The ways to the stock sort, errors, and cancellation.

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use futures::StreamExt;

use crate::harness::*;

const SQL: &str = "SELECT * FROM t ORDER BY k DESC, s, id";
const ROWS: usize = 20_000;
const ABSENT_DEVICE: u16 = 999;

fn with_fallback() -> SessionConfig {
    forced_config().set_str("gpu_sort.fallback", "true")
}

async fn error_of(session: &SessionContext, sql: &str) -> DataFusionError {
    register_sample(session, ROWS);
    try_run(session, sql).await.err().unwrap()
}

fn session_with_pool(config: SessionConfig, pool: &Arc<dyn MemoryPool>) -> SessionContext {
    let config = config.with_batch_size(1000);
    session_with_runtime(config, RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(pool)).build_arc().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn min_rows_counts_the_rows_of_all_partitions() {
    let at_least = |rows: usize| session(warm_config().set_str("gpu_sort.min_rows", &rows.to_string()));
    assert_eq!(run_beside_stock(&at_least(ROWS), ROWS, SQL).await.placement(), (ROWS, 0));
    let outcome = run_beside_stock(&at_least(ROWS + 1), ROWS, SQL).await;
    assert_eq!(outcome.placement(), (0, ROWS));
    assert!(outcome.cpu_reason().contains("gpu_sort.min_rows"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_input_stays_off_a_warm_device_unless_it_is_forced() {
    for (min_rows, placement) in [("auto", (0, 500)), ("1", (0, 500)), ("0", (500, 0))] {
        let session = session(warm_config().set_str("gpu_sort.min_rows", min_rows));
        let outcome = run_beside_stock(&session, 500, SQL).await;
        assert_eq!(
            (outcome.placement(), outcome.cpu_reason().contains("the CPU is faster")),
            (placement, min_rows != "0")
        );
        assert_eq!(run(&session, &format!("{SQL} LIMIT 5")).await.plan_text().contains("TopK"), min_rows != "0");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tiny_table_is_declined_unread_unless_a_node_adds_rows() {
    let session = session(warm_config());
    for sql in [SQL, "SELECT * FROM t WHERE id >= 0 ORDER BY k DESC, s, id"] {
        let outcome = run_beside_stock(&session, 500, sql).await;
        assert_eq!((outcome.placement(), outcome.metric("input_rows")), ((0, 500), 0));
    }
    assert_eq!(run_beside_stock(&session, 1001, SQL).await.metric("input_rows"), 1001);
    for sql in [
        "SELECT id, unnest(range(200)) AS n FROM t ORDER BY n DESC, id",
        "SELECT t.id, u.id AS n FROM t JOIN t AS u ON u.id < 200 ORDER BY n DESC, t.id",
    ] {
        assert_eq!(run_beside_stock(&session, 500, sql).await.placement(), (100_000, 0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stock_sorts_time_counts_as_the_nodes() {
    let outcome = run_beside_stock(&session(forced_config().set_str("gpu_sort.min_rows", "1000000")), ROWS, SQL).await;
    assert_eq!(outcome.placement(), (0, ROWS));
    // No processor sorts a row in a nanosecond.
    assert!(outcome.plan.metrics().unwrap().elapsed_compute().unwrap() > ROWS);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_device_means_the_cpu_or_an_error() {
    let absent = |config: SessionConfig| session(config.set_str("gpu_sort.device", &ABSENT_DEVICE.to_string()));
    // The second run knows already, and reads nothing ahead.
    for _ in 0..2 {
        let outcome = run_beside_stock(&absent(with_fallback()), ROWS, SQL).await;
        assert_eq!(outcome.placement(), (0, ROWS));
        assert!(outcome.cpu_reason().contains("no usable GPU"));
    }
    assert!(error_of(&absent(forced_config()), SQL).await.to_string().contains("no usable GPU"));
    assert!(warm_up(DeviceChoice::Ordinal(ABSENT_DEVICE)).is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_device_budget_below_the_smallest_means_the_cpu_or_an_error() {
    let names_the_limit = |text: &str| text.contains("gpu_sort.device_memory_limit") && text.contains("1048576");
    for limit in ["0", "300K", "1048575"] {
        let limited = |config: SessionConfig| session(config.set_str("gpu_sort.device_memory_limit", limit));
        let outcome = run_beside_stock(&limited(with_fallback()), ROWS, SQL).await;
        assert!(outcome.placement() == (0, ROWS) && names_the_limit(&outcome.cpu_reason()));
        let error = error_of(&limited(forced_config()), SQL).await;
        assert!(matches!(error, DataFusionError::ResourcesExhausted(text) if names_the_limit(&text)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_of_the_input_the_keys_and_the_projection_arrive_unchanged() {
    for sql in [
        "SELECT 1 / (id - 15000) FROM t ORDER BY 1",
        "SELECT id FROM t ORDER BY 1 / (id - 15000)",
        "SELECT 1 / (id - 15000) FROM (SELECT * FROM t ORDER BY k LIMIT 1000000)",
    ] {
        let error = error_of(&session(with_fallback()), sql).await;
        assert_eq!(error.find_root().to_string(), error_of(&stock_session(), sql).await.find_root().to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_analyze_says_where_the_rows_were_sorted() {
    for (config, expected) in
        [(forced_config(), ["gpu_rows=500", "cpu_rows=0"]), (stock_config(), ["cpu_rows=500", "cpu_reason=["])]
    {
        let session = session(config);
        register_sample(&session, 500);
        let text = run(&session, &format!("EXPLAIN ANALYZE {SQL}")).await.text();
        assert!(expected.iter().all(|part| text.contains(part)), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_stream_releases_the_pool() {
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1 << 30));
    let session = session_with_pool(forced_config(), &pool);
    register_sample(&session, ROWS);
    for patience in [0, 1, 5, 20, 60_000].map(Duration::from_millis) {
        let mut stream = session.sql(SQL).await.unwrap().execute_stream().await.unwrap();
        if let Ok(first) = tokio::time::timeout(patience, stream.next()).await {
            assert_eq!(first.unwrap().unwrap().num_rows(), 1000);
        }
        drop(stream);
        assert_eq!(pool.reserved(), 0);
    }
}

#[test]
fn output_outlives_its_session_and_a_runtime_of_one_thread() {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
    let outcome = runtime.block_on(run_beside_stock(&session(forced_config()), ROWS, SQL));
    let before = outcome.text();
    // Another sort would overwrite any memory that the first result had given back.
    runtime.block_on(run_beside_stock(&session(forced_config()), ROWS, "SELECT * FROM t ORDER BY id DESC"));
    drop(runtime);
    assert_eq!((outcome.placement(), outcome.text()), ((ROWS, 0), before));
}
