//! The launch plan of `kernels/string_keys.cuh`.

use super::alphabet::Alphabet;
use crate::algorithm::tuning::{ALPHABET_MAX_STRING_BYTES, MAP_THREADS, PREFIX_SPAN_BYTES, PREFIX_TARGET_THREADS};
use crate::algorithm::{Continuation, Mark, Permutation, Round, TiedRows, Words, map_blocks};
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
    base: u32,
    alphabet: Alphabet,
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

/// The search reads every byte of every row, so it pays only if the strings are short and many of them tie.
fn alphabet_for(stream: &Stream, key: StringKey, tied_rows: usize) -> DeviceResult<Alphabet> {
    if key.longest > ALPHABET_MAX_STRING_BYTES || tied_rows < key.rows / 4 {
        return Ok(Alphabet::ALL_BYTES);
    }
    // SAFETY: the key has a string for each row, and its column lives until the last round.
    unsafe { Alphabet::of(stream, key.strings, key.rows) }
}

/// Sorts the rows of `first` by `key`, in as many rounds as it takes.
pub fn refine(stream: &Stream, permutation: &mut Permutation, first: Round, key: StringKey) -> DeviceResult<()> {
    let known = stream.filled::<u32>(key.rows, 0)?;
    let alphabet = alphabet_for(stream, key, first.rows)?;
    let goes_on = Continuation::SameKeyWhere { mask: 1, bits: (!key.descending).into() };
    let mut rows_before = first.rows;
    let mut next = Some(first);
    while let Some(round) = next {
        let (rows, window) = (round.rows, alphabet.window(round.key_bits(), key.longest));
        let helpers = (PREFIX_TARGET_THREADS / rows).min(key.longest / PREFIX_SPAN_BYTES).max(1);
        let run_prefix = seeks_prefixes(rows, round.runs, rows_before)
            .then(|| stream.filled::<u32>(round.runs, u8::MAX))
            .transpose()?;
        rows_before = rows;
        permutation.refine(round, window.key_bits, goes_on, |tied, out| {
            let args = StringRoundArgs {
                tied,
                out,
                strings: key.strings,
                run_prefix: (&run_prefix).into(),
                known: known.ptr(),
                helpers: helpers as u32,
                window: window.bytes,
                descending: key.descending.into(),
                base: alphabet.base(),
                alphabet,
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
