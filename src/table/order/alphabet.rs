//! The launch plan of `kernels/alphabet.cuh`, and how many bytes of a string fit in a word.

use bytemuck::{Pod, Zeroable};

use crate::algorithm::tuning::{ALPHABET_WORDS, MAP_THREADS};
use crate::algorithm::{bit_width, reduce_blocks};
use crate::device::{DevicePtr, DeviceResult, Kernel, Stream};

/// The byte values that some strings may have, as a bit each.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Alphabet {
    words: [u32; ALPHABET_WORDS],
}

#[repr(C)]
struct AlphabetArgs {
    strings: DevicePtr,
    used: DevicePtr,
    rows: u32,
}

const FIND_ALPHABET: Kernel<AlphabetArgs> = Kernel::new(c"find_alphabet", MAP_THREADS);

/// The bytes that one round sorts on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub bytes: u32,
    /// Those of the bytes as one number, and one that says whether the string goes on.
    pub key_bits: u32,
}

impl Alphabet {
    pub const ALL_BYTES: Self = Self { words: [u32::MAX; ALPHABET_WORDS] };

    /// # Safety
    /// `strings` has `rows` strings, and the stream keeps them alive.
    pub unsafe fn of(stream: &Stream, strings: DevicePtr, rows: usize) -> DeviceResult<Self> {
        let used = stream.filled::<Self>(1, 0)?;
        let args = AlphabetArgs { strings, used: used.ptr(), rows: rows as u32 };
        // SAFETY: by the caller's contract.
        unsafe { stream.launch(&FIND_ALPHABET, reduce_blocks(rows), &args) }?;
        stream.read(used.ptr())
    }

    /// A digit for each byte, and one for the places past a string's end.
    pub fn base(self) -> u32 {
        1 + self.words.iter().map(|word| word.count_ones()).sum::<u32>()
    }

    /// The widest that takes at most `free_bits` bits and `most_bytes` bytes.
    pub fn window(self, free_bits: u32, most_bytes: usize) -> Window {
        let (base, mut numbers, mut bytes) = (u128::from(self.base()), 1, 0);
        while bytes < most_bytes && numbers * base <= 1 << (free_bits - 1) {
            (numbers, bytes) = (numbers * base, bytes + 1);
        }
        Window { bytes: bytes as u32, key_bits: bit_width(numbers as u64 - 1) + 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::{Alphabet, Window};

    #[test]
    fn a_smaller_alphabet_puts_more_bytes_in_a_word() {
        let of_bytes = |count: u32| Alphabet { words: [0, 0, 0, (1 << count) - 1, 0, 0, 0, 0] };
        assert_eq!(Alphabet::ALL_BYTES.window(64, 100), Window { bytes: 7, key_bits: 58 });
        assert_eq!(Alphabet::ALL_BYTES.window(34, 100), Window { bytes: 4, key_bits: 34 });
        assert_eq!(of_bytes(27).window(64, 100), Window { bytes: 13, key_bits: 64 });
        assert_eq!(of_bytes(1).window(64, 100), Window { bytes: 63, key_bits: 64 });
        assert_eq!(of_bytes(3).window(64, 15), Window { bytes: 15, key_bits: 31 });
        assert_eq!(of_bytes(0).window(64, 20), Window { bytes: 20, key_bits: 1 });
    }
}
