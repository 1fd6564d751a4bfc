//! The keys at which ranges end.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;

use super::sample::lot_of;

/// The rows of one key are divided among ranges only if they are more than this share of one.
const MAX_UNDIVIDED_SHARE: f64 = 0.5;

#[derive(Debug)]
pub struct Splitters {
    splitters: Vec<Splitter>,
    /// The range of the keys just before each splitter, and of those after the last.
    between: Vec<usize>,
    ranges: usize,
}

/// A key, and where its rows start and end among all. The unit is a range.
#[derive(Debug)]
struct Splitter {
    head: u128,
    key: Vec<u8>,
    start: f64,
    end: f64,
}

impl Splitter {
    /// Where a row that has this key goes.
    fn place_of(&self, row: u64) -> f64 {
        let Self { start, end, .. } = *self;
        let share = if end - start > MAX_UNDIVIDED_SHARE { lot_of(row) as f64 / u64::MAX as f64 } else { 0.5 };
        (start + share * (end - start)).min(end)
    }
}

fn range_at(place: f64, ranges: usize) -> usize {
    (place as usize).min(ranges - 1)
}

/// A key's first bytes as a number of the same order.
#[inline]
fn head_of(key: &[u8]) -> u128 {
    if let Some(&head) = key.first_chunk() {
        return u128::from_be_bytes(head);
    }
    let mut padded = [0; size_of::<u128>()];
    padded[..key.len()].copy_from_slice(key);
    u128::from_be_bytes(padded)
}

impl Splitters {
    /// The result does not depend on the order of the samples.
    pub fn new(samples: &[RecordBatch], ranges: usize) -> Self {
        let pairs = |batch| {
            let keys = RecordBatch::column(batch, 0).as_binary::<i64>();
            let weights = batch.column(1).as_primitive::<UInt64Type>();
            keys.iter().flatten().zip(weights.values().iter().copied())
        };
        let mut samples: Vec<_> = samples.iter().flat_map(pairs).collect();
        samples.sort_unstable();
        let total: u64 = samples.iter().map(|sample| sample.1).sum();
        let place = |rows: u64| rows as f64 * ranges as f64 / total as f64;

        let mut splitters = Vec::new();
        let mut rows = 0;
        for equal in samples.chunk_by(|a, b| a.0 == b.0) {
            let start = place(rows);
            rows += equal.iter().map(|sample| sample.1).sum::<u64>();
            let end = place(rows);
            if end.floor() > start.floor() {
                let key = equal[0].0;
                splitters.push(Splitter { head: head_of(key), key: key.to_vec(), start, end });
            }
        }
        let after = splitters.iter().map(|splitter: &Splitter| range_at(splitter.end, ranges));
        Self { between: [0].into_iter().chain(after).collect(), splitters, ranges }
    }

    /// A greater key never gets an earlier range. `row` is any number that differs from row to row.
    #[inline]
    pub fn range_of(&self, key: &[u8], row: u64) -> usize {
        // The search by heads has no branch to mispredict, and settles nearly all keys.
        let head = head_of(key);
        let mut next = self.splitters.partition_point(|splitter| splitter.head < head);
        if self.splitters.get(next).is_some_and(|splitter| splitter.head == head) {
            match self.splitters[next..].binary_search_by(|splitter| splitter.key[..].cmp(key)) {
                Ok(equal) => return range_at(self.splitters[next + equal].place_of(row), self.ranges),
                Err(before) => next += before,
            }
        }
        self.between[next]
    }

    /// The same in every process of one build that has these splitters.
    pub fn fingerprint(&self) -> u64 {
        let bounds: Vec<_> = self.splitters.iter().map(|it| (&it.key, it.start.to_bits(), it.end.to_bits())).collect();
        BuildHasherDefault::<DefaultHasher>::default().hash_one(bounds)
    }
}
