//! The data path under faults.

use datafusion::arrow::array::{BooleanArray, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch};

use super::*;
use crate::algorithm::testing::gpu;
use crate::device::faults::Faulty;
use crate::device::{DeviceError, Gpu, MemoryLimits};

const KEYS: [usize; 2] = [0, 1];

/// The first key has ties and nulls, and the second is distinct and takes several rounds.
fn table() -> RecordBatch {
    let rows = || 0..100i64;
    let numbers: Int64Array = rows().map(|row| (row % 5 > 0).then_some(row % 3)).collect();
    let strings =
        StringArray::from_iter_values(rows().map(|row| format!("{} is the prefix of {}", row % 2, row * 37 % 100)));
    let flags: BooleanArray = rows().map(|row| Some(row % 7 == 0)).collect();
    let columns: [(_, ArrayRef); 3] = [("n", Arc::new(numbers)), ("s", Arc::new(strings)), ("f", Arc::new(flags))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn sort_on(gpu: &'static Gpu, table: &RecordBatch) -> SortResult<RecordBatch> {
    let key = |column| SortKey {
        column,
        data_type: table.column(column).data_type().clone(),
        options: SortOptions::default(),
    };
    let sort = DeviceSort::new(Workspace::new(gpu, MemoryLimits::default()), table.schema(), &KEYS.map(key))?;
    let mut stager = Stager::new(sort.workspace())?;
    for row in [50, 0] {
        sort.upload(&mut stager, Position { source: 0, row }, &[table.slice(row, 50).columns().to_vec()])?;
    }
    stager.finish()?;
    let batches = sort.sort(30, None)?.chunk(0)?.batches;
    Ok(concat_batches(&table.schema(), &batches)?)
}

#[test]
fn a_fault_in_any_driver_call_gives_that_error_or_the_right_rows_and_leaks_nothing() {
    let table = table();
    let keys = KEYS.map(|column| SortColumn { values: Arc::clone(table.column(column)), options: None });
    let expected = take_record_batch(&table, &lexsort_to_indices(&keys, None).unwrap()).unwrap();

    for fault in [DeviceError::Fault("injected".into()), DeviceError::OutOfMemory("injected".into())] {
        let mut errors = 0;
        for call in 0.. {
            let (faulty, gpu) = Faulty::over(gpu(), call, fault.clone());
            match sort_on(gpu, &table) {
                Ok(sorted) => assert_eq!(sorted, expected, "after {fault} in call {call}"),
                Err(SortError::Device(error)) if error == fault => errors += 1,
                Err(other) => panic!("{other}, after {fault} in call {call}"),
            }
            assert_eq!(gpu.leaked_bytes(), 0, "after {fault} in call {call}");
            if !faulty.has_failed() {
                break;
            }
        }
        assert!(errors > 50, "only {errors} calls could fail");
    }
}
