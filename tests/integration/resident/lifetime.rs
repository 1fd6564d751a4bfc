//! Tables that change, and a device that fills up.

use datafusion::physical_plan::execute_stream;
use datafusion_gpu_sort::set_device_memory_cap;
use futures::{StreamExt, TryStreamExt};

use super::{resident, run_both, sessions};
use crate::harness::*;

const SORTED: &str = "SELECT * FROM gpu.t ORDER BY k, s DESC, id";

#[tokio::test(flavor = "multi_thread")]
async fn every_change_is_seen_by_the_next_query() {
    let sessions = sessions(forced_config(), 3000).await;
    for change in [
        "INSERT INTO gpu.t SELECT id + 3000, -k, 'new' FROM gpu.t WHERE id < 50 ORDER BY k",
        "UPDATE gpu.t SET k = 1000 - k WHERE id % 3 = 0",
        "DELETE FROM gpu.t WHERE k < 20",
        "CREATE OR REPLACE TABLE gpu.t AS SELECT id, k + 1 AS k, s FROM gpu.t",
        "DELETE FROM gpu.t",
    ] {
        assert!(run_both(&sessions, SORTED).await.metric("uploaded_bytes") > 0);
        assert_eq!(run_both(&sessions, SORTED).await.metric("uploaded_bytes"), 0);
        run_both(&sessions, change).await;
    }
    assert!(run_both(&sessions, SORTED).await.batches.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_keeps_the_rows_that_it_was_planned_with() {
    let config = forced_config().with_batch_size(100);
    for change in ["INSERT INTO gpu.t VALUES (-1, -1, 'new')", "DROP TABLE gpu.t"] {
        let sessions = sessions(config.clone(), 3000).await;
        let (expected, ours) = (run_both(&sessions, SORTED).await, &sessions[0]);
        let [waiting, running] = [plan(ours, SORTED).await, plan(ours, SORTED).await];
        let mut stream = execute_stream(running.clone(), ours.task_ctx()).unwrap();
        let first = stream.next().await.unwrap().unwrap();
        run(ours, change).await;

        let batches = [vec![first], stream.try_collect().await.unwrap()].concat();
        Outcome { plan: running, batches }.assert_same_rows(&expected);
        execute(ours, waiting).await.unwrap().assert_same_rows(&expected);
    }
}

/// It sets the cap of the whole process, and so has one of its own.
#[tokio::test(flavor = "multi_thread")]
async fn idle_columns_give_way_least_recently_used_first() {
    if child_case().is_none() {
        return pass_in_child("", &[]);
    }
    // Each table's column takes 160 KB, and sorting one takes about three times as much more.
    set_device_memory_cap(1800 << 10);
    let (sessions, names) =
        (sessions(forced_config(), 20_000).await, ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"]);
    let sorted = |name: &str| format!("SELECT id FROM gpu.{name} ORDER BY id DESC");
    for name in names {
        run_both(&sessions, &format!("CREATE TABLE gpu.{name} AS SELECT id * 7919 % 20011 AS id FROM t")).await;
        for name in [name, "a"] {
            let outcome = run_both(&sessions, &sorted(name)).await;
            assert_eq!((outcome.placement(), outcome.metric("sorted_runs")), ((20_000, 0), 0));
        }
    }
    let kept = resident(&sessions[0]).await;
    assert!(kept.starts_with("a.id") && kept.ends_with("i.id j.id") && !kept.contains("b.id"), "{kept}");

    // Together these need more than the cap, so some find no room, and sort in parts.
    let queries = (0..30).map(|index| {
        let (sessions, sql) = (sessions.clone(), sorted(names[index * 3 % names.len()]));
        tokio::spawn(async move { run_both(&sessions, &sql).await.placement() })
    });
    for placement in futures::future::join_all(queries).await {
        assert_eq!(placement.unwrap(), (20_000, 0));
    }

    // A sort of an ordinary table takes the room too.
    run_both(&sessions, &sorted("a")).await;
    run_both(&sessions, "SELECT * FROM t ORDER BY s, id").await;
    assert_eq!(resident(&sessions[0]).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_larger_than_the_budget_is_sorted_in_parts() {
    let sessions = sessions(forced_config().set_str("gpu_sort.device_memory_limit", "1M"), 30_000).await;
    assert!(run_both(&sessions, SORTED).await.metric("sorted_runs") > 1);
    assert_eq!(resident(&sessions[0]).await, "");
}
