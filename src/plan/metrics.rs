//! What EXPLAIN ANALYZE reports. Only standard kinds of metric, which can cross a network.

use std::sync::Arc;

use datafusion::common::format::{MetricCategory, MetricType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, SpillMetrics, Time,
};
use parking_lot::Mutex;

/// The metrics of all partitions of one node.
#[derive(Debug, Default)]
pub struct NodeMetrics {
    set: ExecutionPlanMetricsSet,
    cpu_reason: Mutex<Option<String>>,
}

impl NodeMetrics {
    pub fn snapshot(&self) -> MetricsSet {
        self.set.clone_inner()
    }

    pub fn cpu_reason(&self) -> Option<String> {
        self.cpu_reason.lock().clone()
    }
}

/// The metrics of one partition.
pub struct RunMetrics {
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
    /// The phases by the clock. The first includes waits for the input, the last for the consumer.
    pub upload_time: Time,
    pub sort_time: Time,
    pub download_time: Time,
}

impl RunMetrics {
    pub fn new(node: &Arc<NodeMetrics>, partition: usize) -> Self {
        let builder = || MetricBuilder::new(&node.set);
        let rows = |name| {
            builder().with_type(MetricType::Summary).with_category(MetricCategory::Rows).counter(name, partition)
        };
        let bytes = |name| builder().with_category(MetricCategory::Bytes).counter(name, partition);
        Self {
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
        }
    }

    /// The metrics that only a sort in parts has. The count is of the runs that the input became.
    pub fn out_of_core(&self) -> (SpillMetrics, Count) {
        let sorted_runs = MetricBuilder::new(&self.node.set).counter("sorted_runs", self.partition);
        (SpillMetrics::new(&self.node.set, self.partition), sorted_runs)
    }

    pub fn record_cpu_reason(&self, reason: String) {
        *self.node.cpu_reason.lock() = Some(reason);
    }
}
