//! Tables without a query engine, against Arrow's own sort of the input.

use std::sync::Arc;
use std::thread;

use arrow::array::*;
use arrow::compute::{SortColumn, SortOptions, cast, concat_batches, lexsort_to_indices, take, take_record_batch};
use arrow::datatypes::{DataType, Int16Type, Int32Type};
use parking_lot::Mutex;
use rand::prelude::*;

use super::device_table::DeviceTable;
use super::*;
use crate::algorithm::testing::{gpu, is_alone, stream, workspace};
use crate::device::faults::Faulty;
use crate::device::{
    DeviceError, Gpu, GpuClient, MemoryLimits, Stager, Stream, Workspace, set_device_memory_cap, set_pinned_memory_cap,
};

const ROWS: usize = 3000;

/// Columns of each kind, with ties and nulls, and last the row's number.
fn sample() -> RecordBatch {
    let values = |step: usize| (0..ROWS).map(move |row| (row % step > 0).then_some((row * step * 7919 % 61) as i32));
    let words: Vec<_> = values(7).map(|value| value.map(|value| format!("a long common prefix {value}"))).collect();
    let words = || words.iter().map(Option::as_deref);
    let columns: [(_, ArrayRef); 5] = [
        ("number", Arc::new(values(5).collect::<Int32Array>())),
        ("text", Arc::new(words().collect::<StringViewArray>())),
        ("dictionary", Arc::new(words().rev().collect::<DictionaryArray<Int16Type>>())),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(values(3).map(|value| Some([value]))))),
        ("row", Arc::new(UInt32Array::from_iter_values(0..ROWS as u32))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn key(batch: &RecordBatch, column: usize, options: SortOptions) -> SortKey {
    SortKey::new(column, batch.column(column).data_type().clone(), options)
}

fn build(workspace: &Arc<Workspace>, batches: &[RecordBatch], keys: &[SortKey]) -> Arc<DeviceTable> {
    let builder = TableBuilder::new(Arc::clone(workspace), &batches[0].schema(), keys).unwrap();
    let mut stager = Stager::new(workspace, 1 << 16).unwrap();
    for (row, batch) in batches.iter().enumerate() {
        builder.append(&mut stager, Position { source: 0, row }, &[batch.columns().to_vec()]).unwrap();
    }
    drop(stager);
    builder.finish(&Stream::new(workspace).unwrap()).unwrap()
}

fn gather(stream: Stream, table: &Arc<DeviceTable>, like: &RecordBatch, keys: &[SortKey]) -> TableResult<RecordBatch> {
    let order = Arc::new(RowOrder::new(&stream, table, keys, None, &[])?);
    let gather = Gather::new(stream, order, like.schema(), OutputOptions::new(700))?;
    let batches: Vec<_> = (0..gather.chunk_count()).flat_map(|index| gather.chunk(index).unwrap().batches).collect();
    Ok(concat_batches(&like.schema(), &batches)?)
}

/// Ties go by the last column.
fn sorted(batch: &RecordBatch, keys: &[SortKey]) -> RecordBatch {
    let by_keys = keys.iter().map(|key| match batch.column(key.column) {
        encoded if encoded.as_any_dictionary_opt().is_some() => (cast(encoded, &DataType::Utf8).unwrap(), key.options),
        plain => (Arc::clone(plain), key.options),
    });
    let columns = by_keys.chain([(Arc::clone(batch.columns().last().unwrap()), SortOptions::default())]);
    let columns: Vec<_> = columns.map(|(values, options)| SortColumn { values, options: Some(options) }).collect();
    take_record_batch(batch, &lexsort_to_indices(&columns, None).unwrap()).unwrap()
}

#[test]
fn one_table_is_ordered_in_many_ways_at_once() {
    let batch = sample();
    let by_list = key(&batch, 3, SortOptions::default());
    let table =
        build(&workspace(), &[batch.slice(0, 1000), batch.slice(1000, ROWS - 1000)], std::slice::from_ref(&by_list));
    thread::scope(|scope| {
        for (descending, nulls_first) in [(false, false), (false, true), (true, false), (true, true)] {
            let (table, batch, by_list) = (&table, &batch, &by_list);
            scope.spawn(move || {
                for column in 0..3 {
                    let keys = [key(batch, column, SortOptions::new(descending, nulls_first)), by_list.clone()];
                    assert!(gather(stream(), table, batch, &keys).unwrap() == sorted(batch, &keys), "{keys:?}");
                }
            });
        }
    });
    let undeclared = gather(stream(), &table, &batch, &[key(&batch, 3, SortOptions::new(true, true))]);
    assert!(undeclared.unwrap_err().to_string().contains("column 3 is not on the device in that form"));
}

/// Each string is a random start of an earlier one and a few more bytes, so ties end at every depth.
#[test]
fn strings_over_an_alphabet_of_any_size() {
    let mut random = SmallRng::seed_from_u64(0);
    for (letters, longest) in [(1, 200), (2, 13), (3, 256), (15, 40), (16, 40), (255, 30), (256, 30), (2, 257)] {
        let alphabet = (0..=u8::MAX).choose_multiple(&mut random, letters);
        let mut strings = vec![alphabet.iter().copied().cycle().take(longest).collect::<Vec<_>>()];
        while strings.len() < ROWS {
            let earlier = strings.choose(&mut random).unwrap();
            let mut string = earlier[..random.random_range(0..=earlier.len())].to_vec();
            let added = random.random_range(0..=longest - string.len());
            string.extend((0..added).map(|_| *alphabet.choose(&mut random).unwrap()));
            strings.push(string);
        }
        let columns: [(_, ArrayRef); 2] = [
            ("text", Arc::new(BinaryArray::from_iter_values(strings))),
            ("row", Arc::new(UInt32Array::from_iter_values(0..ROWS as u32))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let keys = [false, true].map(|descending| key(&batch, 0, SortOptions::new(descending, false)));
        let table = build(&workspace(), std::slice::from_ref(&batch), &keys);
        for keys in keys.chunks(1) {
            assert!(gather(stream(), &table, &batch, keys).unwrap() == sorted(&batch, keys), "{letters} {keys:?}");
        }
    }
}

fn workspace_on(gpu: &'static Gpu) -> Arc<Workspace> {
    Workspace::brief(&GpuClient::new(gpu, MemoryLimits::default()))
}

#[test]
fn an_order_keeps_its_table_alive_and_the_last_user_frees_it() {
    let (batch, (_, gpu, _)) = (sample(), Faulty::over(gpu(), 1 << 30, false));
    let keys = [key(&batch, 1, SortOptions::default())];
    let table = build(&workspace_on(gpu), std::slice::from_ref(&batch), &[]);
    let stream = Stream::new(&workspace_on(gpu)).unwrap();
    let order = Arc::new(RowOrder::new(&stream, &table, &keys, Some(10), &[]).unwrap());
    drop(table);
    let gather = Gather::new(stream, order, batch.schema(), OutputOptions::new(10)).unwrap();
    assert!(gather.chunk(0).unwrap().batches == [sorted(&batch, &keys).slice(0, 10)]);
    drop(gather);
    assert_eq!(gpu.bytes_in_use(), [0; 3]);
}

#[test]
fn rare_huge_values_that_samples_miss_still_stay_on_the_host() {
    let values = StringViewArray::from_iter_values(["x".repeat(100_000)].into_iter().chain(["short".into()]));
    let indices = UInt32Array::from_iter_values((0..ROWS as u32).map(|row| u32::from(row % 188 != 1)));
    let rows: ArrayRef = Arc::new(UInt32Array::from_iter_values((0..ROWS as u32).rev()));
    let batch = RecordBatch::try_from_iter([("text", take(&values, &indices, None).unwrap()), ("row", rows)]).unwrap();
    let table = build(&workspace(), std::slice::from_ref(&batch), &[]);
    assert!(table.keeps_input());
    let keys = [key(&batch, 1, SortOptions::default())];
    assert!(gather(stream(), &table, &batch, &keys).unwrap() == sorted(&batch, &keys));
}

/// Sorts the sample on `gpu`, and returns the names of the driver calls. `pin` is what pinning gives.
fn calls_of_a_sort(faulty: &Faulty, gpu: &'static Gpu, pin: Result<(), DeviceError>) -> Vec<&'static str> {
    let (batch, calls) = (sample(), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&calls);
    faulty.set_hook(move |_, name| {
        seen.lock().push(name);
        if name == "pin" { pin.clone() } else { Ok(()) }
    });
    let (workspace, keys) = (workspace_on(gpu), [key(&batch, 0, SortOptions::default())]);
    let table = build(&workspace, std::slice::from_ref(&batch), &keys);
    assert!(gather(Stream::new(&workspace).unwrap(), &table, &batch, &keys).unwrap() == sorted(&batch, &keys));
    calls.lock().clone()
}

#[test]
fn a_second_sort_reuses_the_memory_and_streams_of_the_first() {
    // Other tests would compete for the process's pinned memory.
    if !is_alone() {
        return;
    }
    let (faulty, gpu, _) = Faulty::over(gpu(), 1 << 30, true);
    let acquired = |calls: Vec<&str>| ["allocate", "pin", "create_stream"].map(|name| calls.contains(&name));
    assert_eq!(acquired(calls_of_a_sort(faulty, gpu, Ok(()))), [true; 3]);
    assert_eq!(acquired(calls_of_a_sort(faulty, gpu, Ok(()))), [false; 3]);
}

#[test]
fn a_refusal_to_pin_is_remembered() {
    if !is_alone() {
        return;
    }
    let (faulty, gpu, _) = Faulty::over(gpu(), 1 << 30, true);
    let attempts = || {
        let calls = calls_of_a_sort(faulty, gpu, Err(DeviceError::Fault("not permitted".into())));
        calls.iter().filter(|&&name| name == "pin").count()
    };
    assert_eq!([attempts(), attempts()], [1, 0]);
}

#[test]
fn the_caps_hold_for_all_gpus_of_the_process_together() {
    if !is_alone() {
        return;
    }
    let [(faulty, first, _), (_, second, _)] = [(); 2].map(|()| Faulty::over(gpu(), 1 << 30, true));
    set_pinned_memory_cap(0);
    assert!(!calls_of_a_sort(faulty, first, Ok(())).contains(&"pin"));
    set_pinned_memory_cap(16 << 20);
    let pinned_by_second = workspace_on(second).allocate_host(16 << 20).unwrap();
    assert!(!calls_of_a_sort(faulty, first, Ok(())).contains(&"pin"));
    drop(pinned_by_second);
    assert!(calls_of_a_sort(faulty, first, Ok(())).contains(&"pin"));

    set_device_memory_cap(100 << 20);
    let held_by_second = workspace_on(second).allocate(60 << 20).unwrap();
    assert!(workspace_on(first).allocate(60 << 20).is_err());
    drop(held_by_second);
    assert!(workspace_on(first).allocate(60 << 20).is_ok());
}
