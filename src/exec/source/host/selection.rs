//! Finds a limit's cutoff on the host, from the keys that have been read so far.
//!
//! The `limit`-th key of any subset of the input is a valid cutoff, so this may skip keys to bound its work.

use std::collections::VecDeque;
use std::{mem, slice};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use parking_lot::Mutex;

/// A selection is due when the keys offered have grown by one part in this many. In the worst order, where
/// every key beats the cutoff, the number of selections is then logarithmic.
const GROWTH_DIVISOR: usize = 4;

struct Candidates {
    /// The first keys in order so far. A thread takes them while it selects.
    best: Option<Rows>,
    /// The latest keys since then: no more than it takes to have twice the limit.
    recent: VecDeque<ArrayRef>,
    recent_rows: usize,
    offered_rows: usize,
    due_at: usize,
}

pub struct CutoffSelection {
    limit: usize,
    converter: RowConverter,
    candidates: Mutex<Candidates>,
}

impl CutoffSelection {
    /// `limit` is not 0.
    pub fn new(limit: usize, key_type: DataType, options: SortOptions) -> Result<Self, ArrowError> {
        let converter = RowConverter::new(vec![SortField::new_with_options(key_type, options)])?;
        let best = Some(converter.empty_rows(0, 0));
        let candidates = Candidates { best, recent: VecDeque::new(), recent_rows: 0, offered_rows: 0, due_at: limit };
        Ok(Self { limit, converter, candidates: Mutex::new(candidates) })
    }

    /// Takes the keys of rows that are kept. Now and then it returns a new cutoff, as an array of one value.
    pub fn offer(&self, keys: ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
        let mut candidates = self.candidates.lock();
        candidates.offered_rows += keys.len();
        candidates.recent_rows += keys.len();
        candidates.recent.push_back(keys);
        while (candidates.recent_rows - candidates.recent[0].len()) / 2 >= self.limit {
            candidates.recent_rows -= candidates.recent.pop_front().map_or(0, |oldest| oldest.len());
        }
        let is_due = candidates.offered_rows >= candidates.due_at;
        let Some(best) = candidates.best.take_if(|_| is_due) else { return Ok(None) };
        candidates.due_at = candidates.offered_rows + self.limit.max(candidates.offered_rows / GROWTH_DIVISOR);
        candidates.recent_rows = 0;
        let recent = mem::take(&mut candidates.recent);
        drop(candidates);

        let (best, cutoff) = self.select(best, recent)?;
        self.candidates.lock().best = Some(best);
        Ok(cutoff)
    }

    /// There are at least `limit` keys in all.
    fn select(&self, mut keys: Rows, recent: VecDeque<ArrayRef>) -> Result<(Rows, Option<ArrayRef>), ArrowError> {
        recent.iter().try_for_each(|array| self.converter.append(&mut keys, slice::from_ref(array)))?;
        let mut rows: Vec<_> = keys.iter().collect();
        let (_, &mut last, _) = rows.select_nth_unstable(self.limit - 1);
        let mut best = self.converter.empty_rows(self.limit, 0);
        rows[..self.limit].iter().for_each(|&row| best.push(row));
        Ok((best, self.converter.convert_rows([last])?.pop()))
    }
}
