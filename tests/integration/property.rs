//! Random tables against the reference. `GPU_SORT_TEST_SEEDS` sets how many.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, Int64Array, RecordBatch, UInt64Array};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use rand::prelude::*;

use crate::generate::{Generator, flat_types, nested_types, union_type};
use crate::harness::{default_config, forced_config, runtime_with_pool};
use crate::reference::{ASC, Sort};

fn random_flat(random: &mut StdRng) -> DataType {
    flat_types().into_iter().choose(random).unwrap()
}

fn random_nested(random: &mut StdRng) -> DataType {
    nested_types(|| random_flat(random)).into_iter().choose(random).unwrap()
}

pub fn random_type(random: &mut StdRng) -> DataType {
    match random.random_range(0..10) {
        0..6 => random_flat(random),
        6..9 => random_nested(random),
        // A struct or a dictionary of a nested type.
        _ => nested_types(|| random_nested(random)).into_iter().take(5).choose(random).unwrap(),
    }
}

/// A table of these columns and a row number, in random batches and partitions, sorted by the first `keys`.
fn random_sort(random: &mut StdRng, types: &[DataType], keys: usize, max_batch_rows: usize) -> Sort {
    let metadata = HashMap::from([("kept".to_string(), "as it is".to_string())]);
    let fields = types.iter().chain([&DataType::UInt64]).enumerate();
    let fields = fields.map(|(index, data_type)| {
        Field::new(format!("c{index}"), data_type.clone(), true).with_metadata(metadata.clone())
    });
    let schema = Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), metadata.clone()));

    let mut generators: Vec<_> = types.iter().map(|_| Generator::new(random)).collect();
    let mut next_id = 0;
    let mut partitions = vec![Vec::new(); random.random_range(1..=5)];
    for _ in 0..random.random_range(1..=8) {
        let rows = if random.random_bool(0.15) { 0 } else { random.random_range(1..=max_batch_rows) };
        let mut columns: Vec<_> =
            generators.iter_mut().zip(types).map(|(generator, data_type)| generator.array(data_type, rows)).collect();
        columns.push(Arc::new(UInt64Array::from_iter_values(next_id..next_id + rows as u64)));
        next_id += rows as u64;
        partitions.choose_mut(random).unwrap().push(RecordBatch::try_new(Arc::clone(&schema), columns).unwrap());
    }

    let keys = (0..keys).map(|index| (index, SortOptions::new(random.random(), random.random()))).collect();
    let batch_rows = *[7, 33, 100, 1024, 8192].choose(random).unwrap();
    // Without pinned memory the output is pageable, and with little it is copied out of it.
    let pinned = *["auto", "auto", "0", "1K"].choose(random).unwrap();
    let config = forced_config().with_batch_size(batch_rows).set_str("gpu_sort.pinned_memory_limit", pinned);
    Sort { schema, partitions, keys, limit: None, config, runtime: Arc::default(), is_resident: false }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_tables_sort_stably_in_arrows_order() {
    let seeds = crate::harness::seeds(150);
    for seed in seeds.clone() {
        let random = &mut StdRng::seed_from_u64(seed);
        let keys = random.random_range(1..=4);
        let mut types: Vec<_> = (0..keys + random.random_range(0..3)).map(|_| random_type(random)).collect();
        types.extend(random.random_bool(0.1).then(union_type));
        println!("seed {seed}: {keys} keys of {types:?}");
        let max_batch_rows = *[3, 40, 300, 300, 2500].choose(random).unwrap();
        let mut sort = random_sort(random, &types, keys, max_batch_rows);
        if random.random_bool(0.4) {
            sort.limit = Some(random.random_range(1..=max_batch_rows));
            // Which tied rows of different partitions a limit admits is up to chance.
            sort.keys.extend((sort.partitions.len() > 1).then_some((types.len(), ASC)));
        }
        sort.check().await;
        if seed % 2 == 0 {
            Sort { is_resident: true, ..sort }.check().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_tables_sort_alike_out_of_core_and_through_the_disk() {
    let seeds = crate::harness::seeds(20);
    let (mut in_parts, mut spilled) = (0, 0);
    for seed in seeds.clone() {
        let random = &mut StdRng::seed_from_u64(seed);
        let keys = random.random_range(1..=3);
        let mut types: Vec<_> = (0..keys + random.random_range(0..2)).map(|_| random_type(random)).collect();
        types.extend(vec![DataType::FixedSizeBinary(500); 6]);
        // This one stays on the host.
        types.extend(random.random_bool(0.3).then_some(DataType::FixedSizeBinary(600)));
        println!("seed {seed}: {keys} keys of {types:?}");
        let mut sort = random_sort(random, &types, keys, 300);
        // Ties keep their order within a partition, and parts mix the partitions.
        sort.keys.extend((sort.partitions.len() > 1).then_some((types.len(), ASC)));
        sort.limit = random.random_bool(0.3).then(|| random.random_range(1..1000));
        sort.config = sort.config.set_str("gpu_sort.device_memory_limit", "1M");
        // Arrow's file format cannot hold a dictionary of a dictionary.
        let is_dictionary = |data_type: &DataType| matches!(data_type, DataType::Dictionary(..));
        let cannot_spill =
            |data_type: &DataType| matches!(data_type, DataType::Dictionary(_, values) if is_dictionary(values));
        if sort.partitions.len() <= 2 && !types.iter().any(cannot_spill) {
            sort.runtime = runtime_with_pool(5 << 20);
        }
        let outcome = sort.check().await;
        in_parts += usize::from(outcome.metric("sorted_runs") > 0);
        spilled += usize::from(outcome.metric("spill_count") > 0);
    }
    assert!(in_parts > seeds.count() / 2 && spilled > 0, "{in_parts} in parts, {spilled} spilled");
}

#[tokio::test(flavor = "multi_thread")]
async fn random_tables_sort_alike_wherever_the_default_options_put_them() {
    let mut on_device = 0;
    let seeds = crate::harness::seeds(16);
    for seed in seeds.clone() {
        let random = &mut StdRng::seed_from_u64(seed);
        let types: Vec<_> = (0..random.random_range(1..4)).map(|_| random_flat(random)).collect();
        println!("seed {seed}: {types:?}");
        let mut sort = random_sort(random, &types, types.len(), [300, 6000][seed as usize % 2]);
        sort.keys.push((types.len(), ASC));
        sort.config = default_config();
        sort.is_resident = random.random_bool(0.3);
        on_device += u64::from(sort.check_wherever_it_runs().await.metric("gpu_rows") > 0);
    }
    assert!((1..seeds.count() as u64).contains(&on_device), "{on_device}");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_is_a_key_and_payload() {
    let random = &mut StdRng::seed_from_u64(0);
    let nested = [DataType::Utf8View, DataType::Float64].map(|inner| nested_types(|| inner.clone()));
    for data_type in [flat_types(), nested.concat()].concat() {
        println!("{data_type}");
        for is_resident in [false, false, false, true] {
            Sort { is_resident, ..random_sort(random, &[data_type.clone(), data_type.clone()], 1, 100) }.check().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_keys_and_columns_than_one_launch_takes() {
    let random = &mut StdRng::seed_from_u64(0);
    random_sort(random, &vec![DataType::Boolean; 70], 50, 300).check().await;
}

/// The sizes of a warp, of the tiles of the map and scan kernels, and of the radix sort's two tiles.
#[tokio::test(flavor = "multi_thread")]
async fn sizes_around_tile_boundaries() {
    let constant = |name: &str| -> usize {
        let (_, rest) = include_str!("../../kernels/tuning.cuh").split_once(&format!(" {name} = ")).unwrap();
        rest.split_once(';').unwrap().0.parse().unwrap()
    };
    let tile =
        |kernel: &str, items: &str| constant(&format!("{kernel}_THREADS")) * constant(&format!("{kernel}_{items}"));
    let (narrow, wide) = (tile("RADIX", "ITEMS_32"), tile("RADIX", "ITEMS_64"));
    let random = &mut StdRng::seed_from_u64(0);
    for boundary in [2, 32, tile("MAP", "ITEMS"), tile("SCAN", "ITEMS"), narrow, wide, 6 * narrow, 6 * wide] {
        for rows in boundary - 1..=boundary + 1 {
            // The largest digit is also what pads the last tile.
            Sort::of(Int32Array::from_iter_values((0..rows).map(|_| random.random_range(0..=0xffff) | 0x0f0f)))
                .check()
                .await;
            let wide_keys =
                (0..rows).map(|_| random.random_bool(0.9).then(|| random.random::<i64>() | !0x81_0000_0081));
            Sort::of(wide_keys.collect::<Int64Array>()).check().await;
        }
    }
}
