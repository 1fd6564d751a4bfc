//! Cuts of runs, against a stable sort of all their rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, UInt32Type};
use rand::prelude::*;

use super::*;

/// Each row's key and number.
fn pairs(part: &Part) -> Vec<(u32, u32)> {
    let column = |batch: &RecordBatch, index| batch.column(index).as_primitive::<UInt32Type>().values().to_vec();
    part.batches().flat_map(|batch| column(&batch, 0).into_iter().zip(column(&batch, 1))).collect()
}

#[test]
fn ranges_are_stable_and_nearly_full_whatever_the_skew() {
    let keys = [SortKey::new(0, DataType::UInt32, SortOptions::default())];
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (distinct, step_per_run) = (*[1, 3, 1000].choose(random).unwrap(), *[0, 500, 1000].choose(random).unwrap());
        let (mut part, mut ids) = (Part::default(), 0..);
        for run in 0..random.random_range(1..20) {
            let rows = random.random_range(0..300);
            let mut run: Vec<u32> = (0..rows).map(|_| run * step_per_run + random.random_range(0..distinct)).collect();
            run.sort();
            let batches = run.chunks(random.random_range(1..100)).map(|keys| {
                let ids: ArrayRef = Arc::new(UInt32Array::from_iter_values(ids.by_ref().take(keys.len())));
                RecordBatch::try_from_iter([("key", Arc::new(UInt32Array::from(keys.to_vec())) as _), ("id", ids)])
            });
            part.runs.push(batches.map(Result::unwrap).collect());
        }
        let mut expected = pairs(&part);
        expected.sort();

        let (footprint, mut actual) = (*[1, 400, 5000].choose(random).unwrap(), Vec::new());
        while part.len() > 0 {
            let range = part.take_first(footprint, &keys, std::iter::empty()).unwrap();
            assert!(range.len() == 1 || range.footprint() <= footprint, "seed {seed}");
            assert!(part.len() == 0 || range.footprint() >= footprint * 3 / 4, "seed {seed}");
            let mut rows = pairs(&range);
            rows.sort_by_key(|(key, _)| *key);
            actual.extend(rows);
        }
        assert_eq!(actual, expected, "seed {seed}");
    }
}
