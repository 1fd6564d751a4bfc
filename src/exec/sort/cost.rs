//! The time that the stock sort takes, in nanoseconds, for the cost model to weigh.

use datafusion::physical_plan::ExecutionPlanProperties;

use super::stock::StockSort;
use crate::exec::cost::Workload;
use crate::table::InputSize;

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
const BATCHES_BEFORE_CUTOFF: f64 = 2.0;

/// Under a limit, memory must not grow with the input while the choice is open.
const MAX_UNDECIDED_ROWS_OVER_LIMIT: usize = 4 << 20;

pub struct SortWorkload {
    columns: usize,
    keys: usize,
    /// The partitions that share this sort's rows on the CPU, if the stock nodes would sort them.
    partitions: Option<f64>,
    limit: Option<usize>,
    /// The rows that the heaps of stock's TopK hold together, if it would run.
    heap_rows: Option<f64>,
    suits_top_k: bool,
}

impl SortWorkload {
    /// For whole arrays, which the CPU sorts on one thread. With `partitions`, it sorts them as stock nodes do.
    pub fn of_arrays(columns: usize, keys: usize, limit: Option<usize>, partitions: Option<usize>) -> Self {
        let partitions = partitions.map(|partitions| partitions as f64);
        Self { columns, keys, partitions, limit, heap_rows: None, suits_top_k: false }
    }

    pub fn of(stock: &StockSort) -> Self {
        let partitions =
            stock.input().output_partitioning().partition_count() as f64 / stock.nodes.partition_count() as f64;
        let heap_rows = stock.sort.fetch().map(|limit| limit as f64 * partitions);
        let alone = Self::of_arrays(stock.input().schema().fields().len(), stock.keys().len(), stock.fetch, None);
        Self { partitions: Some(partitions), heap_rows, suits_top_k: stock.suits_top_k(), ..alone }
    }

    fn partition_time(&self, rows: f64) -> f64 {
        let in_batch = if self.keys > 1 { CPU_PER_ROW_OF_SEVERAL_KEYS } else { 0.0 };
        rows * (in_batch + CPU_PER_ROW_AND_TREE_LEVEL * (rows / USUAL_BATCH_ROWS).max(1.0).log2())
    }
}

impl Workload for SortWorkload {
    fn cpu_time(&self, size: InputSize) -> f64 {
        let rows = size.rows as f64;
        let Some(heap_rows) = self.heap_rows else {
            let keys = self.keys.min(CPU_MAX_KEYS) as f64;
            let partition = self.partitions.map_or(0.0, |partitions| self.partition_time(rows / partitions));
            // Under a limit, all rows are compared a few times, but only the first are sorted and copied.
            let sorted = self.limit.map_or(size, |limit| size.scaled((limit as f64 / rows).min(1.0)));
            let sorting = CPU_PER_ROW_AND_KEY * keys * sorted.rows as f64 + CPU_PER_BYTE * sorted.copied_bytes as f64;
            return CPU_PER_ROW * rows + sorting + partition;
        };
        // Each partition's first batches arrive before there is a cutoff. If little else has passed it,
        // TopK starts from that cutoff, and takes few more rows than the limit.
        if rows <= self.partitions.unwrap_or(1.0) * BATCHES_BEFORE_CUTOFF * USUAL_BATCH_ROWS {
            return CPU_PER_HEAP_ROW * rows.min(self.limit.unwrap_or(usize::MAX) as f64);
        }
        // In random order, the nth row enters a full heap of k with probability k / n.
        CPU_PER_HEAP_ROW * if rows <= heap_rows { rows } else { heap_rows * (1.0 + (rows / heap_rows).ln()) }
    }

    fn columns(&self) -> usize {
        self.columns + self.keys
    }

    fn max_undecided_rows(&self) -> usize {
        self.limit.map_or(usize::MAX, |limit| limit.saturating_add(MAX_UNDECIDED_ROWS_OVER_LIMIT.max(limit)))
    }

    fn reason_not_to_upload(&self) -> Option<&'static str> {
        self.suits_top_k.then_some(StockSort::TOP_K_IS_FASTER)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringViewArray};
    use datafusion::arrow::compute::take;

    use super::*;
    use crate::device::{DeviceChoice, Gpu};
    use crate::exec::cost::{CostModel, Verdict};
    use crate::options::GpuSortOptions;
    use crate::table::{SizeEstimator, SortKey};

    /// No other test names this device, and an attempt to open it is remembered like a success.
    const UNTOUCHED: DeviceChoice = DeviceChoice::Ordinal(998);

    fn flat(rows: usize, row_bytes: usize) -> InputSize {
        let bytes = rows * row_bytes;
        InputSize { rows, bytes, copied_bytes: bytes, uploaded_bytes: bytes, host_bytes: 0 }
    }

    #[test]
    fn large_partitions_pay_even_if_many_share_the_link() {
        let options = &GpuSortOptions::default();
        let pays = |keys, rows, row_bytes| {
            let workload = &SortWorkload::of_arrays(4, keys, None, Some(1));
            CostModel { options, workload, concurrent_partitions: 16 }.pays_when_warm(flat(rows, row_bytes))
        };
        assert!(pays(1, 1_000_000, 24) && pays(1, 1_000_000, 56) && pays(2, 1_000_000, 230));
        assert!(pays(2, 100_000, 24) && !pays(1, 100_000, 24));
        assert!(!pays(2, 10_000, 24) && !pays(2, 1_000_000, 1000) && !pays(1, 0, 0));
    }

    #[test]
    fn values_that_the_cpu_never_copies_do_not_pay_for_the_gpu() {
        let options = &GpuSortOptions::default();
        let workload = &SortWorkload::of_arrays(2, 1, None, None);
        let pays = |key_column: usize, column: ArrayRef| {
            let numbers: ArrayRef = Arc::new(Int32Array::from(vec![0; column.len()]));
            let batch = RecordBatch::try_from_iter([("n", numbers), ("text", column)]).unwrap();
            let data_type = batch.column(key_column).data_type().clone();
            let key = SortKey::new(key_column, data_type, Default::default());
            let size = SizeEstimator::new(&batch.schema(), &[key]).measure(batch.columns(), batch.num_rows());
            CostModel { options, workload, concurrent_partitions: 1 }.pays_when_warm(size)
        };
        let documents = |count: usize| Arc::new(StringViewArray::from_iter_values(vec!["x".repeat(20_000); count]));
        let indices = |rows: i32, distinct: i32| Int32Array::from_iter_values((0..rows).map(|row| row % distinct));

        assert!(!pays(0, documents(2000)) && !pays(1, documents(2000)));
        assert!(pays(0, take(documents(50).as_ref(), &indices(100_000, 50), None).unwrap()));
        assert!(pays(0, Arc::new(DictionaryArray::new(indices(50_000, 5), documents(5)))));
        assert!(!pays(0, Arc::new(DictionaryArray::new(indices(50_000, 5), documents(2000)))));
    }

    #[test]
    fn only_a_large_sort_or_many_medium_ones_start_the_gpu() {
        let options = &GpuSortOptions { device: UNTOUCHED, ..GpuSortOptions::default() };
        let model =
            CostModel { options, workload: &SortWorkload::of_arrays(4, 3, None, None), concurrent_partitions: 1 };
        let takes_gpu = |rows| model.verdict(flat(rows, 28), rows) == Verdict::Gpu;
        // The one blocking thread runs the empty task only after any start in the background.
        let decline = |rows, times| {
            let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
            runtime.block_on(async {
                (0..times).for_each(|_| drop(model.decline(flat(rows, 28), rows)));
                tokio::task::spawn_blocking(|| ()).await.unwrap();
            });
        };

        assert!(takes_gpu(60_000_000) && !takes_gpu(600_000));
        decline(1000, 100_000);
        decline(600_000, 2);
        assert!(Gpu::opened(UNTOUCHED).is_none());
        decline(600_000, 30);
        assert!(Gpu::opened(UNTOUCHED).is_some());
        assert!(takes_gpu(600_000) && !takes_gpu(1000));
    }
}
