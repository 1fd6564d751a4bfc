//! Cuts the output into batches, and groups the batches into chunks.
//!
//! A batch is short where a column would pass 128 MiB of strings, or overflow its offsets or its dictionary's keys.

use std::collections::BTreeMap;
use std::ops::Range;

use super::column::OutputColumn;
use crate::device::{DeviceResult, Stream};

/// A batch is halved until no column has more string bytes than this, or it is one row. That keeps
/// 32-bit offsets from overflowing, and bounds the memory in flight.
const MAX_BATCH_STRING_BYTES: u64 = 128 << 20;

/// Large enough to hide a chunk's launches behind its download. Just under 8 MiB, so that with
/// their padding two fit in a pinned region.
pub const CHUNK_BYTES: usize = (8 << 20) - (64 << 10);

/// One thread gathers a chunk's host columns, which takes longer than its download. So such chunks are
/// smaller, and even a small output is cut into a few.
const HOST_CHUNK_BYTES: usize = 4 << 20;
const MIN_HOST_CHUNKS: usize = 4;

/// The form in which rows are wanted.
#[derive(Clone, Copy)]
pub struct OutputOptions {
    pub batch_rows: usize,
    /// The size of one download. A chunk has at least one batch, so it may be larger.
    pub chunk_bytes: usize,
    /// The output is cut into at least so many chunks, if it has the batches.
    pub min_chunks: usize,
    /// Whether batches point into their chunk, which lives as long as any of them. If not, they are copies.
    pub share_chunks: bool,
}

impl OutputOptions {
    pub fn new(batch_rows: usize) -> Self {
        Self { batch_rows, chunk_bytes: CHUNK_BYTES, min_chunks: 1, share_chunks: true }
    }
}

pub struct Batching {
    /// Batch `i` is the output rows from `bounds[i]` to `bounds[i + 1]`.
    bounds: Vec<u32>,
    /// By leaf, the string bytes that come before each bound.
    string_bounds: BTreeMap<usize, Vec<u64>>,
    /// Ranges of batches. In a chunk with strings all batches have the same rows, but the last may have fewer.
    pub chunks: Vec<Range<usize>>,
}

impl Batching {
    /// No batch crosses one of `cuts`, which ascend from 0 to the number of rows.
    pub fn new(
        stream: &Stream,
        columns: &BTreeMap<usize, OutputColumn>,
        host_bytes_per_row: usize,
        cuts: &[usize],
        options: OutputOptions,
    ) -> DeviceResult<Self> {
        let batch_rows = options.batch_rows.min(MAX_BATCH_STRING_BYTES as usize / host_bytes_per_row.max(1)).max(1);
        let rows = cuts[cuts.len() - 1];
        let bounds = cuts.windows(2).flat_map(|cut| (cut[0]..cut[1]).step_by(batch_rows));
        let bounds = bounds.chain([rows]).map(|bound| bound as u32).collect();
        let mut batching = Self { bounds, string_bounds: BTreeMap::new(), chunks: Vec::new() };
        batching.measure_strings(stream, columns)?;
        while batching.halve_oversized() {
            batching.measure_strings(stream, columns)?;
        }
        let bits_per_row = columns.values().map(OutputColumn::bits_per_row).sum::<usize>() + 8 * host_bytes_per_row;
        let (bits_per_row, has_host_columns) = (bits_per_row.max(8), host_bytes_per_row > 0);
        let (min_chunks, max_bytes) =
            if has_host_columns { (MIN_HOST_CHUNKS, HOST_CHUNK_BYTES) } else { (1, usize::MAX) };
        let share = match options.min_chunks.max(min_chunks) {
            1 => usize::MAX,
            chunks => rows * bits_per_row / 8 / chunks,
        };
        batching.group(bits_per_row, share.min(max_bytes).min(options.chunk_bytes));
        Ok(batching)
    }

    pub fn rows(&self, batches: Range<usize>) -> Range<usize> {
        self.bounds[batches.start] as usize..self.bounds[batches.end] as usize
    }

    pub fn string_bytes(&self, leaf: usize, batches: Range<usize>) -> usize {
        let bounds = &self.string_bounds[&leaf];
        (bounds[batches.end] - bounds[batches.start]) as usize
    }

    fn batch_count(&self) -> usize {
        self.bounds.len() - 1
    }

    fn measure_strings(&mut self, stream: &Stream, columns: &BTreeMap<usize, OutputColumn>) -> DeviceResult<()> {
        let mut strings = columns.iter().filter_map(|(&leaf, column)| Some((leaf, column.strings()?))).peekable();
        if strings.peek().is_some() {
            let bounds = stream.write(&self.bounds)?;
            for (leaf, strings) in strings {
                // SAFETY: the buffer holds the bounds, the last of which is the number of output rows.
                let offsets = unsafe { strings.offsets_at(stream, bounds.ptr(), self.bounds.len()) }?;
                self.string_bounds.insert(leaf, offsets);
            }
        }
        Ok(())
    }

    /// Returns whether any batch was halved.
    fn halve_oversized(&mut self) -> bool {
        let oversized = |&batch: &usize| {
            let too_long = |bounds: &Vec<u64>| bounds[batch + 1] - bounds[batch] > MAX_BATCH_STRING_BYTES;
            self.rows(batch..batch + 1).len() > 1 && self.string_bounds.values().any(too_long)
        };
        let middle = |batch: usize| self.bounds[batch].midpoint(self.bounds[batch + 1]);
        let middles: Vec<u32> = (0..self.batch_count()).filter(oversized).map(middle).collect();
        self.bounds.extend(&middles);
        self.bounds.sort();
        !middles.is_empty()
    }

    fn group(&mut self, bits_per_row: usize, chunk_bytes: usize) {
        let batch_rows = |batch: usize| self.rows(batch..batch + 1).len();
        let bytes = |batches: Range<usize>| {
            let strings = self.string_bounds.keys().map(|&leaf| self.string_bytes(leaf, batches.clone()));
            strings.sum::<usize>() + self.rows(batches).len() * bits_per_row / 8
        };
        let can_extend = |chunk: &Range<usize>| {
            let is_even = batch_rows(chunk.end - 1) == batch_rows(chunk.start)
                && batch_rows(chunk.end) <= batch_rows(chunk.start);
            (is_even || self.string_bounds.is_empty()) && bytes(chunk.start..chunk.end + 1) <= chunk_bytes
        };

        let mut chunks: Vec<Range<usize>> = Vec::new();
        for batch in 0..self.batch_count() {
            match chunks.last_mut() {
                Some(chunk) if can_extend(chunk) => chunk.end += 1,
                _ => chunks.push(batch..batch + 1),
            }
        }
        self.chunks = chunks;
    }
}
