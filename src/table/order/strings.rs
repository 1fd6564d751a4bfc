//! The launch plan of `kernels/string_keys.cuh`.

use crate::algorithm::tuning::{MAP_THREADS, PREFIX_SPAN_BYTES, PREFIX_TARGET_THREADS};
use crate::algorithm::{Continuation, Mark, Permutation, Round, TiedRows, Words, bit_width, map_blocks};
use crate::device::{DevicePtr, DeviceResult, Kernel, Stream};

/// A column of strings of any length. Its nulls are empty, and were set apart by an earlier step.
#[derive(Clone, Copy)]
pub struct StringKey {
    pub strings: DevicePtr,
    pub rows: usize,
    pub longest: usize,
    pub descending: bool,
}

#[repr(C)]
struct StringRoundArgs {
    tied: TiedRows,
    out: Words,
    strings: DevicePtr,
    run_prefix: DevicePtr,
    known: DevicePtr,
    helpers: u32,
    window: u32,
    descending: u32,
}

const FIND_RUN_PREFIXES: Kernel<StringRoundArgs> = Kernel::new(c"find_run_prefixes", MAP_THREADS);
const PACK_STRINGS: Kernel<StringRoundArgs> = Kernel::new(c"pack_strings", MAP_THREADS);

/// In runs of this many rows, a few of them show that there is no prefix, and the rest are not read.
const LONG_RUN_ROWS: usize = 64;

/// Whether to look for common prefixes, which in short runs costs as much as reading the keys.
///
/// A round skips the search only if the round before it settled an eighth of its rows. That bounds
/// the number of rounds that skip it.
fn seeks_prefixes(rows: usize, runs: usize, rows_before: usize) -> bool {
    rows / runs >= LONG_RUN_ROWS || rows_before - rows < rows_before.div_ceil(8)
}

/// The bytes that one round sorts on. The count of remaining bytes follows them in the word.
#[derive(Clone, Copy)]
struct Window(u32);

impl Window {
    fn widest_in(bits: u32) -> Self {
        (2..8).rev().map(Self).find(|window| window.key_bits() <= bits).unwrap_or(Self(1))
    }

    /// The count at which a string goes on past the window.
    fn overflow(self) -> u32 {
        self.0 + 1
    }

    fn count_bits(self) -> u32 {
        bit_width(self.overflow().into())
    }

    fn key_bits(self) -> u32 {
        8 * self.0 + self.count_bits()
    }

    fn continuation(self, descending: bool) -> Continuation {
        let mask = (1 << self.count_bits()) - 1;
        Continuation::SameKeyWhere { mask, bits: self.overflow() ^ if descending { mask } else { 0 } }
    }
}

/// Sorts the rows of `first` by `key`, in as many rounds as it takes.
pub fn refine(stream: &Stream, permutation: &mut Permutation, first: Round, key: StringKey) -> DeviceResult<()> {
    let known = stream.filled::<u32>(key.rows, 0)?;
    let mut rows_before = first.rows;
    let mut next = Some(first);
    while let Some(round) = next {
        let (rows, window) = (round.rows, Window::widest_in(round.key_bits()));
        let helpers = (PREFIX_TARGET_THREADS / rows).min(key.longest / PREFIX_SPAN_BYTES).max(1);
        let run_prefix = seeks_prefixes(rows, round.runs, rows_before)
            .then(|| stream.filled::<u32>(round.runs, u8::MAX))
            .transpose()?;
        rows_before = rows;
        permutation.refine(round, window.key_bits(), window.continuation(key.descending), |tied, out| {
            let args = StringRoundArgs {
                tied,
                out,
                strings: key.strings,
                run_prefix: (&run_prefix).into(),
                known: known.ptr(),
                helpers: helpers as u32,
                window: window.0,
                descending: key.descending.into(),
            };
            if run_prefix.is_some() {
                // SAFETY: as below.
                unsafe { stream.launch(&FIND_RUN_PREFIXES, map_blocks(rows * helpers), &args) }?;
            }
            // SAFETY: `known` has a value for each string, `run_prefix` for each run, and `out` for each tied row.
            unsafe { stream.launch(&PACK_STRINGS, map_blocks(rows), &args) }
        })?;
        next = permutation.select(Mark::Open)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::seeks_prefixes;

    /// Otherwise two strings with a long prefix in common would take a round for every few bytes.
    #[test]
    fn a_round_that_settles_no_row_is_followed_by_a_search_however_few_are_left() {
        assert!((2..1000).all(|rows| seeks_prefixes(rows, rows / 2, rows)));
        assert!(seeks_prefixes(702, 351, 800) && !seeks_prefixes(700, 350, 800) && !seeks_prefixes(2, 1, 3));
    }
}
