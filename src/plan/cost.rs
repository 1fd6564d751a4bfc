//! Chooses between the GPU and the CPU, from the rows and bytes that have arrived.
//!
//! The figures are from an H100 beside 16 Xeon cores (`docs/benchmarks.md`). They lean towards the
//! CPU: a wrong choice of it costs a gain, but a wrong choice of the GPU makes a query slower.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::physical_plan::ExecutionPlanProperties;

use super::GpuSortOptions;
use super::stock::StockSort;
use crate::device::Gpu;
use crate::sort::Load;

// Times are in nanoseconds.
const CPU_PER_ROW: f64 = 15.0;
const CPU_PER_ROW_AND_KEY: f64 = 15.0;
/// Later keys seldom decide a comparison.
const CPU_MAX_KEYS: usize = 3;
const CPU_PER_BYTE: f64 = 0.4;
/// The stock sort of a partition sorts each batch, and merges them through a tree.
const CPU_PER_ROW_AND_TREE_LEVEL: f64 = 20.0;
/// Arrow sorts a batch by one key as plain values, but by several through a comparator for each.
const CPU_PER_ROW_OF_SEVERAL_KEYS: f64 = 150.0;
const USUAL_BATCH_ROWS: f64 = 8192.0;
/// What a row costs that enters the heap of a limit. The others cost the same on both sides.
const CPU_PER_HEAP_ROW: f64 = 200.0;

/// Handing work to threads, and the waits between the phases.
const GPU_PER_SORT: f64 = 600e3;
const GPU_PER_COLUMN: f64 = 60e3;
/// Staging, upload and download.
const GPU_PER_BYTE: f64 = 0.06;
const GPU_PER_ROW: f64 = 0.3;
/// 0.3 s for the CUDA context, and the rest to load kernels and grow the pools.
const GPU_COLD_START: f64 = 500e6;

/// Under a limit, memory must not grow with the input while the choice is open.
const MAX_UNDECIDED_ROWS_OVER_LIMIT: usize = 4 << 20;

/// What a warm GPU would have saved the sorts that found it cold.
static MISSED_SAVINGS: AtomicU64 = AtomicU64::new(0);

pub enum Verdict {
    Device,
    /// More input may tip the balance.
    NotYet,
    Cpu,
}

pub struct CostModel<'a> {
    options: &'a GpuSortOptions,
    columns: usize,
    keys: usize,
    /// Sorts of different partitions have a core each, but share the GPU and its link.
    side_by_side: f64,
    /// The partitions that share this sort's rows on the CPU, if the stock nodes would sort them.
    partitions: Option<f64>,
    limit: Option<usize>,
    /// The rows that the heaps of stock's TopK hold together, if it would run.
    heap_rows: Option<f64>,
}

impl<'a> CostModel<'a> {
    /// For one sort of all rows, alone.
    pub fn new(options: &'a GpuSortOptions, columns: usize, keys: usize) -> Self {
        Self { options, columns, keys, side_by_side: 1.0, partitions: None, limit: None, heap_rows: None }
    }

    pub(super) fn of_plan(options: &'a GpuSortOptions, stock: &StockSort) -> Self {
        let side_by_side = stock.top().output_partitioning().partition_count() as f64;
        let partitions = stock.input().output_partitioning().partition_count() as f64 / side_by_side;
        let heap_rows = stock.sort.fetch().map(|limit| limit as f64 * partitions);
        let alone = Self::new(options, stock.input().schema().fields().len(), stock.keys().len());
        Self { side_by_side, partitions: Some(partitions), limit: stock.fetch(), heap_rows, ..alone }
    }

    pub fn verdict(&self, load: Load) -> Verdict {
        if let Some(least) = self.options.min_rows {
            return if load.rows >= least { Verdict::Device } else { Verdict::NotYet };
        }
        let start = if self.is_cold() { GPU_COLD_START } else { 0.0 };
        let is_hoarding = |limit: usize| load.rows.saturating_sub(limit) > MAX_UNDECIDED_ROWS_OVER_LIMIT.max(limit);
        match self.savings(load) > start {
            true => Verdict::Device,
            false if self.limit.is_some_and(is_hoarding) => Verdict::Cpu,
            false => Verdict::NotYet,
        }
    }

    /// For `load` as one of many parts of an input.
    pub(super) fn pays_when_warm(&self, load: Load) -> bool {
        self.options.min_rows.map_or_else(|| self.savings(load) > 0.0, |least| load.rows >= least)
    }

    /// Says why `load` stays on the CPU. Once such sorts have missed as much as it costs to start
    /// the GPU, this starts it in the background, for the sorts that follow.
    pub(super) fn decline(&self, load: Load) -> String {
        let rows = load.rows;
        if let Some(least) = self.options.min_rows {
            return format!("{rows} rows are fewer than gpu_sort.min_rows, which is {least}");
        }
        let savings = self.savings(load);
        if savings <= 0.0 {
            return format!("the CPU is faster for {rows} rows of about {} bytes in all", load.bytes);
        }
        let share = (savings / self.side_by_side) as u64;
        let missed = MISSED_SAVINGS.fetch_add(share, Relaxed) + share;
        if missed as f64 > GPU_COLD_START && MISSED_SAVINGS.swap(0, Relaxed) > 0 {
            let device = self.options.device;
            // Not tied to this query, which may end first. A runtime waits for it when it shuts down.
            tokio::task::spawn_blocking(move || Gpu::open(device).is_ok());
        }
        format!("{rows} rows do not pay for starting the GPU, which `warm_up` does ahead")
    }

    fn is_cold(&self) -> bool {
        Gpu::opened(self.options.device).is_none()
    }

    /// The time that a warm GPU saves, or loses if negative.
    fn savings(&self, load: Load) -> f64 {
        let (rows, bytes) = (load.rows as f64, load.bytes as f64);
        let columns = (self.columns + self.keys) as f64;
        let gpu = GPU_PER_SORT + GPU_PER_COLUMN * columns + GPU_PER_ROW * rows + GPU_PER_BYTE * bytes;
        self.cpu_time(rows, bytes) - gpu * self.side_by_side
    }

    fn cpu_time(&self, rows: f64, bytes: f64) -> f64 {
        let Some(room) = self.heap_rows else {
            let keys = self.keys.min(CPU_MAX_KEYS) as f64;
            let partition = self.partitions.map_or(0.0, |partitions| self.partition_time(rows / partitions));
            return (CPU_PER_ROW + CPU_PER_ROW_AND_KEY * keys) * rows + CPU_PER_BYTE * bytes + partition;
        };
        // In random order, the nth row enters a full heap of k with probability k / n.
        CPU_PER_HEAP_ROW * if rows <= room { rows } else { room * (1.0 + (rows / room).ln()) }
    }

    fn partition_time(&self, rows: f64) -> f64 {
        let in_batch = if self.keys > 1 { CPU_PER_ROW_OF_SEVERAL_KEYS } else { 0.0 };
        rows * (in_batch + CPU_PER_ROW_AND_TREE_LEVEL * (rows / USUAL_BATCH_ROWS).max(1.0).log2())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceChoice;

    /// No other test names this device, and an attempt to open it is remembered like a success.
    const UNTOUCHED: DeviceChoice = DeviceChoice::Ordinal(998);

    #[test]
    fn large_partitions_pay_even_if_many_share_the_link() {
        let options = GpuSortOptions::default();
        let pays = |keys, rows, row_bytes: usize| {
            let model = CostModel { side_by_side: 16.0, partitions: Some(1.0), ..CostModel::new(&options, 4, keys) };
            model.pays_when_warm(Load { rows, bytes: rows * row_bytes })
        };
        assert!(pays(1, 1_000_000, 24) && pays(1, 1_000_000, 56) && pays(2, 1_000_000, 230));
        assert!(pays(2, 100_000, 24) && !pays(1, 100_000, 24));
        assert!(!pays(2, 10_000, 24) && !pays(2, 1_000_000, 1000) && !pays(1, 0, 0));
    }

    #[test]
    fn only_a_large_sort_or_many_medium_ones_start_the_gpu() {
        let options = GpuSortOptions { device: UNTOUCHED, ..GpuSortOptions::default() };
        let model = CostModel::new(&options, 4, 3);
        let load = |rows| Load { rows, bytes: rows * 28 };
        let takes_device = |rows| matches!(model.verdict(load(rows)), Verdict::Device);
        // The one blocking thread runs the empty task only after any start in the background.
        let decline = |rows, times| {
            let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
            runtime.block_on(async {
                (0..times).for_each(|_| drop(model.decline(load(rows))));
                tokio::task::spawn_blocking(|| ()).await.unwrap();
            });
        };

        assert!(takes_device(60_000_000) && !takes_device(600_000));
        decline(1000, 100_000);
        decline(600_000, 2);
        assert!(model.is_cold());
        decline(600_000, 30);
        assert!(!model.is_cold());
        assert!(takes_device(600_000) && !takes_device(1000));
    }
}
