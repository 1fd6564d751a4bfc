//! What EXPLAIN ANALYZE reports. Only standard kinds of metric, which can cross a network.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::format::{MetricCategory, MetricType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, Metric, MetricBuilder, MetricValue, MetricsSet, SpillMetrics, Time,
};
use parking_lot::Mutex;

use crate::exec::cost::CpuReason;

/// The metrics of all partitions of one node.
#[derive(Debug, Default)]
pub struct NodeMetrics {
    set: ExecutionPlanMetricsSet,
    /// Those of the stock nodes that ran as the fallback. Their partitions may share some.
    adopted: Mutex<Vec<Arc<Metric>>>,
    nested: Mutex<Vec<Nested>>,
    cpu_reason: Mutex<Option<CpuReason>>,
    /// Of each execution, its `input_rows` and its `cpu_rows`.
    rows_read: Mutex<Vec<[Count; 2]>>,
}

/// The metrics of one of our nodes that runs in the place of another.
#[derive(Debug)]
struct Nested {
    metrics: Arc<NodeMetrics>,
    /// Whether its `gpu_rows`, `cpu_rows` and reason count as the outer node's. If not, it is only a helper.
    places_rows: bool,
}

/// Whether the metric measures work, which adds up over all nodes that run on behalf of ours.
fn is_work(metric: &Metric) -> bool {
    use MetricValue::{ElapsedCompute, SpillCount, SpilledBytes, SpilledRows};
    matches!(metric.value(), ElapsedCompute(_) | SpillCount(_) | SpilledBytes(_) | SpilledRows(_))
}

impl NodeMetrics {
    pub fn snapshot(&self) -> MetricsSet {
        let mut metrics = self.set.clone_inner();
        let mut seen = HashSet::new();
        let adopted = self.adopted.lock();
        adopted.iter().filter(|metric| seen.insert(Arc::as_ptr(metric))).for_each(|it| metrics.push(Arc::clone(it)));
        for Nested { metrics: of_nested, places_rows } in self.nested.lock().iter() {
            let counts = |metric: &&Arc<Metric>| match metric.value().name() {
                "gpu_rows" | "cpu_rows" => *places_rows,
                name => is_work(metric) || matches!(name, "uploaded_bytes" | "downloaded_bytes"),
            };
            of_nested.snapshot().iter().filter(counts).for_each(|metric| metrics.push(Arc::clone(metric)));
        }
        metrics
    }

    /// The input rows that have been read so far, by us or by the stock nodes.
    pub fn rows_read(&self) -> usize {
        self.rows_read.lock().iter().map(|[input, on_cpu]| input.value().max(on_cpu.value())).sum()
    }

    pub fn cpu_reason(&self) -> Option<String> {
        let reason = self.cpu_reason.lock().clone();
        let of_nested = || self.nested.lock().iter().filter(|it| it.places_rows).find_map(|it| it.metrics.cpu_reason());
        reason.map(|reason| reason.to_string()).or_else(of_nested)
    }
}

/// The metrics of one partition.
pub struct PartitionMetrics {
    node: Arc<NodeMetrics>,
    partition: usize,
    pub baseline: BaselineMetrics,
    /// Rows read so far, until the stock sort takes over.
    pub input_rows: Count,
    /// Input rows that the device sorted.
    pub gpu_rows: Count,
    /// Input rows that the stock sort took.
    pub cpu_rows: Count,
    pub uploaded_bytes: Count,
    pub downloaded_bytes: Count,
    /// The phases by the clock. The first includes waits for the input.
    pub upload_time: Time,
    pub sort_time: Time,
    pub download_time: Time,
}

impl PartitionMetrics {
    pub fn new(node: &Arc<NodeMetrics>, partition: usize) -> Self {
        let builder = || MetricBuilder::new(&node.set);
        let rows = |name| {
            builder().with_type(MetricType::Summary).with_category(MetricCategory::Rows).counter(name, partition)
        };
        let bytes = |name| builder().with_category(MetricCategory::Bytes).counter(name, partition);
        let metrics = Self {
            node: Arc::clone(node),
            partition,
            baseline: BaselineMetrics::new(&node.set, partition),
            input_rows: builder().with_category(MetricCategory::Rows).counter("input_rows", partition),
            gpu_rows: rows("gpu_rows"),
            cpu_rows: rows("cpu_rows"),
            uploaded_bytes: bytes("uploaded_bytes"),
            downloaded_bytes: bytes("downloaded_bytes"),
            upload_time: builder().subset_time("upload_time", partition),
            sort_time: builder().subset_time("sort_time", partition),
            download_time: builder().subset_time("download_time", partition),
        };
        node.rows_read.lock().push([metrics.input_rows.clone(), metrics.cpu_rows.clone()]);
        metrics
    }

    /// Adds a counter that only some executions have.
    pub fn counter(&self, name: &'static str) -> Count {
        MetricBuilder::new(&self.node.set).counter(name, self.partition)
    }

    pub fn spill_metrics(&self) -> SpillMetrics {
        SpillMetrics::new(&self.node.set, self.partition)
    }

    /// Counts the time and the spills of a stock node as this node's.
    pub fn adopt(&self, stock: &MetricsSet) {
        self.node.adopted.lock().extend(stock.iter().filter(|metric| is_work(metric)).cloned());
    }

    /// Counts the work of another of our nodes as this node's. If it `places_rows`, also where its rows went.
    pub fn nest(&self, metrics: Arc<NodeMetrics>, places_rows: bool) {
        self.node.nested.lock().push(Nested { metrics, places_rows });
    }

    pub fn record_cpu_reason(&self, reason: CpuReason) {
        *self.node.cpu_reason.lock() = Some(reason);
    }
}
