//! A Ballista scheduler and two executors, as real processes on loopback.

#[path = "../../examples/cluster/loopback.rs"]
mod loopback;
mod ranges;
mod sent;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::error::Result;
use datafusion::prelude::{SessionContext, col};
use datafusion_gpu_sort::as_of::{AsOf, AsOfJoinExt, Strategy};
use datafusion_gpu_sort::ballista::connect;
use tokio::time::{sleep, timeout};

use self::loopback::Cluster;
use crate::harness::*;

const ROWS: usize = 8000;
const HANG: Duration = Duration::from_secs(240);
const ORDER_BY: &str = "SELECT * FROM t ORDER BY k DESC, s, id";

struct Bench {
    cluster: Cluster,
    client: SessionContext,
    stock: SessionContext,
    folder: tempfile::TempDir,
}

impl Bench {
    /// The second executor may be one that sees no GPU.
    async fn start(second_has_gpu: bool) -> Self {
        let (folder, stock) = (tempfile::tempdir().unwrap(), stock_session());
        let program = |path: &str, name: &str| {
            let mut command = Command::new(path);
            command
                .env("RUST_LOG", "info,datafusion_gpu_sort::ballista=debug")
                .stdout(fs::File::create(folder.path().join(name)).unwrap());
            command
        };
        let mut scheduler = program(env!("CARGO_BIN_EXE_datafusion-gpu-scheduler"), "scheduler.log");
        scheduler.args(["--executor-timeout-seconds", "10", "--expire-dead-executor-interval-seconds", "1"]);
        let mut cluster = Cluster::start(scheduler).unwrap();
        for (log, has_gpu) in [("first.log", true), ("second.log", second_has_gpu)] {
            let mut executor = program(env!("CARGO_BIN_EXE_datafusion-gpu-executor"), log);
            executor.args(["--executor-heartbeat-interval-seconds", "1"]);
            executor.envs((!has_gpu).then_some(("CUDA_VISIBLE_DEVICES", "")));
            cluster.add_executor(executor, 2, folder.path()).unwrap();
        }

        let (client, data) = (connect(&cluster.url).await.unwrap(), format!("{}/t/", folder.path().display()));
        register_sample(&stock, ROWS);
        for part in 0..PARTITIONS {
            run(&stock, &format!("COPY (SELECT * FROM t WHERE id % {PARTITIONS} = {part}) TO '{data}{part}.parquet'"))
                .await;
        }
        client.register_parquet("t", &data, Default::default()).await.unwrap();
        let bench = Self { cluster, client, stock, folder };
        bench
            .set(&[&format!("gpu_sort.device = '{}'", device()), "gpu_sort.min_rows = 0", "gpu_sort.fallback = false"])
            .await;
        bench
            .set(&[
                "datafusion.execution.target_partitions = 4",
                "datafusion.optimizer.hash_join_single_partition_threshold = 0",
            ])
            .await;
        bench
            .set(&[
                "ballista.optimizer.broadcast_join_threshold_bytes = 0",
                "ballista.optimizer.hash_join_max_build_partition_bytes = 1",
            ])
            .await;
        bench
    }

    async fn set(&self, settings: &[&str]) {
        for setting in settings {
            self.client.sql(&format!("SET {setting}")).await.unwrap();
        }
    }

    async fn query(&self, sql: &str) -> Result<String> {
        let batches = timeout(HANG, self.client.sql(sql).await?.collect())
            .await
            .unwrap_or_else(|_| panic!("{sql} hangs: {}", self.complaints()))?;
        Ok(pretty_format_batches(&batches)?.to_string())
    }

    async fn assert_as_stock(&self, sql: &str) {
        let rows = self.query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}\n{}", self.complaints()));
        assert!(rows == run(&self.stock, sql).await.text(), "wrong rows from {sql}");
    }

    fn complaints(&self) -> String {
        let logs = ["scheduler.log", "first.log", "second.log"].map(|name| self.log(name)).concat();
        logs.lines().filter(|line| line.contains("ERROR") || line.contains("WARN")).collect::<Vec<_>>().join("\n")
    }

    fn log(&self, name: &str) -> String {
        fs::read_to_string(Path::new(self.folder.path()).join(name)).unwrap()
    }
}

/// Sums a metric over the stages of an `EXPLAIN ANALYZE`, which writes 8000 as `8.00 K`.
fn total(explained: &str, metric: &str) -> f64 {
    let value = |rest: &str| {
        let text = rest.split([',', ']']).next().unwrap();
        text.strip_suffix(" K")
            .map_or_else(|| text.parse().unwrap(), |thousands| 1000.0 * thousands.parse::<f64>().unwrap())
    };
    explained.split(&format!("{metric}=")).skip(1).map(value).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn executors_sort_and_rank_on_the_device_as_the_client_sets() {
    let bench = Bench::start(true).await;
    bench.set(&["gpu_sort.ranges = false"]).await;
    for (sql, gpu_nodes) in [
        (ORDER_BY, 1),
        ("SELECT id, row_number() OVER (PARTITION BY k ORDER BY s, id) AS n FROM t ORDER BY id", 3),
        ("SELECT a.id, b.s FROM t a JOIN t b ON a.id = 7999 - b.id ORDER BY b.s, a.id", 3),
    ] {
        bench.assert_as_stock(sql).await;
        let explained = bench.query(&format!("EXPLAIN ANALYZE {sql}")).await.unwrap();
        assert_eq!(
            (total(&explained, "gpu_rows"), total(&explained, "cpu_rows")),
            ((gpu_nodes * ROWS) as f64, 0.0),
            "{explained}"
        );
        assert_eq!(explained.contains("SortMergeJoin"), sql.contains("JOIN"), "{explained}");
    }

    bench.set(&["gpu_sort.device_memory_limit = 0"]).await;
    assert!(bench.query(ORDER_BY).await.unwrap_err().to_string().contains("gpu_sort.device_memory_limit"));
    bench.set(&["gpu_sort.enabled = false"]).await;
    bench.assert_as_stock(ORDER_BY).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_partitions_groups_are_aggregated_on_their_executor() {
    let (bench, local) = (Bench::start(true).await, session(cpu_config()));
    register_sample(&local, ROWS);
    for functions in [
        "median(id), sum(id), count(DISTINCT s)",
        "array_agg(id ORDER BY struct(s, id) DESC), nth_value(id, 2 ORDER BY id), string_agg(s, '' ORDER BY s, id DESC)",
    ] {
        let sql = format!("SELECT k, {functions} FROM t GROUP BY k");
        let ordered = format!("{sql} ORDER BY k");
        assert!(bench.query(&ordered).await.unwrap() == run(&local, &ordered).await.text(), "{sql}");
        let explained = bench.query(&format!("EXPLAIN ANALYZE {sql}")).await.unwrap();
        let ours: String = explained.lines().filter(|line| line.contains("AggregateExec")).collect();
        assert_eq!((total(&ours, "gpu_rows"), total(&explained, "cpu_rows")), (ROWS as f64, 0.0), "{explained}");
    }
    let whole = "SELECT concat_ws(' ', percentile_cont(id, 0.1234567), percentile_disc(id, 0.5), mode(k)) AS x FROM t";
    for setting in ["gpu_sort.aggregates = true", "gpu_sort.aggregates = false"] {
        bench.set(&[setting]).await;
        assert_eq!(bench.query(whole).await.unwrap(), run(&local, whole).await.text(), "{setting}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn executors_join_as_of() {
    let (bench, local) = (Bench::start(true).await, session(cpu_config()));
    register_sample(&local, ROWS);
    let sql = "SELECT a.id, b.s FROM (t a ASOF JOIN t b MATCH_CONDITION (a.id > b.id) ON a.k = b.k) ORDER BY a.id";
    assert!(bench.query(sql).await.unwrap() == run(&local, sql).await.text());

    let joined = async |session: &SessionContext| {
        let table = session.table("t").await.unwrap();
        let how = AsOf::on("id").by("k").strategy(Strategy::Nearest).allow_exact_matches(false);
        let rows = table.clone().join_asof(table, &how).unwrap().sort_by(vec![col("id")]).unwrap();
        pretty_format_batches(&rows.collect().await.unwrap()).unwrap().to_string()
    };
    assert!(joined(&bench.client).await == joined(&local).await);

    // Ballista cannot show the metrics of a union. This error shows that the device had the work.
    bench.set(&["gpu_sort.device_memory_limit = 0"]).await;
    let unordered = bench.query(sql.trim_end_matches("ORDER BY a.id")).await;
    assert!(unordered.unwrap_err().to_string().contains("gpu_sort.device_memory_limit"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scheduler_serves_ballistas_rest_api() {
    let bench = Bench::start(true).await;
    bench.assert_as_stock(ORDER_BY).await;
    let jobs = bench.cluster.get("/api/jobs").unwrap();
    assert!(jobs[0]["job_id"].is_string(), "{jobs}");
}

/// Without a GPU on this host, neither executor has one.
#[tokio::test(flavor = "multi_thread")]
async fn an_executor_without_a_gpu_sorts_on_its_cpu() {
    let bench = Bench::start(false).await;
    bench.set(&["gpu_sort.device = 'auto'", "gpu_sort.fallback = true"]).await;
    bench.assert_as_stock(ORDER_BY).await;
    let explained = bench.query(&format!("EXPLAIN ANALYZE {ORDER_BY}")).await.unwrap();
    assert_eq!(total(&explained, "gpu_rows") + total(&explained, "cpu_rows"), ROWS as f64, "{explained}");
    assert!(bench.log("second.log").contains("no usable GPU"));
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_an_executor_gives_the_right_rows_or_says_that_it_is_gone() {
    let mut bench = Bench::start(true).await;
    let mut doomed = bench.cluster.processes.pop().unwrap();
    let shuffle_files = |folder: &Path| folder.read_dir().map_or(0, Iterator::count);
    let work_folders = bench.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let work_folders: Vec<_> = work_folders.filter(|path| path.is_dir() && !path.ends_with("t")).collect();

    // Three stages, so that the job has far to go when its first files appear.
    let sql = "SELECT id, rank() OVER (PARTITION BY k ORDER BY s) AS n FROM t ORDER BY n, id";
    let kill = async {
        while work_folders.iter().all(|folder| shuffle_files(folder) == 0) {
            sleep(Duration::from_millis(1)).await;
        }
        doomed.kill().and_then(|()| doomed.wait()).unwrap();
    };
    let (result, killed) = futures::join!(bench.query(sql), timeout(HANG, kill));
    killed.unwrap();
    match result {
        Ok(rows) => assert!(rows == run(&bench.stock, sql).await.text()),
        // The scheduler runs lost stages again. But if the kill came late, the client cannot fetch the last one's files.
        Err(error) => assert!(error.to_string().contains("Error connecting to Ballista"), "{error}"),
    }
    // The scheduler notices the loss, and the other executor carries on.
    for _ in 0..20 {
        if let Ok(rows) = bench.query(ORDER_BY).await {
            return assert!(rows == run(&bench.stock, ORDER_BY).await.text());
        }
        sleep(Duration::from_secs(1)).await;
    }
    panic!("the cluster did not recover: {}", bench.log("scheduler.log"));
}
