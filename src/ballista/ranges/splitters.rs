//! The keys at which ranges end.

use std::array;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;

use super::sample::lot_of;

/// The rows of one key are divided among ranges only if they are more than this share of one.
const MAX_UNDIVIDED_SHARE: f64 = 0.5;

#[derive(Debug)]
pub struct Splitters {
    splitters: Vec<Splitter>,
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

/// A key's first bytes as a number of the same order. It settles most comparisons without a call of `memcmp`.
fn head_of(key: &[u8]) -> u128 {
    let padded = || array::from_fn(|index| key.get(index).copied().unwrap_or(0));
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
}

impl Splitters {
    /// The result does not depend on the order of the samples.
    pub fn new(samples: &[RecordBatch], ranges: usize) -> Self {
        let pairs = |batch| {
            let (keys, weights) =
                (RecordBatch::column(batch, 0).as_binary::<i64>(), batch.column(1).as_primitive::<UInt64Type>());
            keys.iter().flatten().zip(weights.values().iter().copied())
        };
        let mut samples: Vec<_> = samples.iter().flat_map(pairs).collect();
        samples.sort_unstable();
        let total: u64 = samples.iter().map(|sample| sample.1).sum();
        let place = |rows: u64| rows as f64 * ranges as f64 / total as f64;

        let (mut splitters, mut rows) = (Vec::new(), 0);
        for equal in samples.chunk_by(|a, b| a.0 == b.0) {
            let start = place(rows);
            rows += equal.iter().map(|sample| sample.1).sum::<u64>();
            let end = place(rows);
            let (key, ends_range) = (equal[0].0, end.floor() > start.floor());
            splitters.extend(ends_range.then(|| Splitter { head: head_of(key), key: key.to_vec(), start, end }));
        }
        Self { splitters, ranges }
    }

    /// A greater key never gets an earlier range. `row` is any number that differs from row to row.
    pub fn range_of(&self, key: &[u8], row: u64) -> usize {
        let head = head_of(key);
        let compare = |splitter: &Splitter| splitter.head.cmp(&head).then_with(|| splitter.key[..].cmp(key));
        let place = match self.splitters.binary_search_by(compare) {
            Err(0) => 0.0,
            Err(next) => self.splitters[next - 1].end,
            Ok(equal) => {
                let Splitter { start, end, .. } = self.splitters[equal];
                let share = if end - start > MAX_UNDIVIDED_SHARE { lot_of(row) as f64 / u64::MAX as f64 } else { 0.5 };
                (start + share * (end - start)).min(end)
            }
        };
        (place as usize).min(self.ranges - 1)
    }

    /// The same in every process that has these splitters. It is their FNV-1a hash.
    pub fn fingerprint(&self) -> u64 {
        let bytes = self.splitters.iter().flat_map(|Splitter { key, start, end, .. }| {
            key.iter().copied().chain(start.to_le_bytes()).chain(end.to_le_bytes())
        });
        lot_of(bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
    }
}
