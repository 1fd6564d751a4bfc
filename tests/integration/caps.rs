//! The cap on the device memory of the whole process, which the test sets in a process of its own.

use datafusion::arrow::array::Int64Array;
use datafusion_gpu_sort::compute::Sorter;
use datafusion_gpu_sort::{GpuSortOptions, set_device_memory_cap};

use crate::harness::*;

const SQL: &str = "SELECT * FROM t ORDER BY k DESC, s, id";
const ROWS: usize = 20_000;

#[tokio::test]
async fn the_device_cap_applies_from_the_next_sort_on() {
    if child_case().is_none() {
        return pass_in_child("", &[]);
    }
    let session = session(forced_config());
    let sorter = Sorter::new(forced_config().options().extensions.get::<GpuSortOptions>().unwrap().clone());
    let numbers = Int64Array::from_iter_values((0..100_000).map(|row| row * 7919 % 100_003));
    for (cap, fits) in [(1 << 30, true), (1 << 20, false), (1 << 30, true)] {
        set_device_memory_cap(cap);
        let outcome = run_beside_stock(&session, ROWS, SQL).await;
        assert_eq!((outcome.placement(), outcome.metric("sorted_runs") == 0), ((ROWS, 0), fits));
        assert_eq!(sorter.sort_to_indices(&numbers, None, None).is_ok(), fits);
    }
    set_device_memory_cap(0);
    assert!(try_run(&session, SQL).await.err().unwrap().to_string().contains("the process's device memory cap"));
}
