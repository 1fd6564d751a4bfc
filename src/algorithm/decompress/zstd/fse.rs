//! Descriptions of tables for finite state entropy.

use std::iter;

use bytemuck::{Pod, Zeroable};

use super::bits::{Section, bits_at};
use crate::algorithm::bit_width;
use crate::algorithm::tuning::{FSE_RARE, FSE_SYMBOLS};

const RARE: u16 = FSE_RARE as u16;
/// A description states its table's log less this.
const LOG_BIAS: u32 = 5;

/// Invariant: the counts add up to 2^log, where a rare one stands for 1. The device relies on that.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FseShares {
    counts: [u16; FSE_SYMBOLS],
    log: u32,
}

/// What the format fixes for one use of a table.
pub struct Field {
    pub symbols: usize,
    pub max_log: u32,
    /// The predefined table, as stretches of symbols with one count.
    pub usual: &'static [(u16, usize)],
}

/// Literal lengths, offsets and match lengths.
#[rustfmt::skip]
pub const SEQUENCE_FIELDS: [Field; 3] = [
    Field { symbols: 36, max_log: 9, usual: &[(4, 1), (3, 1), (2, 11), (1, 3), (2, 9), (3, 1), (2, 1), (1, 5), (RARE, 4)] },
    Field { symbols: 32, max_log: 8, usual: &[(1, 6), (2, 3), (1, 15), (RARE, 5)] },
    Field { symbols: 53, max_log: 9, usual: &[(1, 1), (4, 1), (3, 1), (2, 6), (1, 37), (RARE, 7)] },
];

fn states_of(count: u16) -> usize {
    if count == RARE { 1 } else { count.into() }
}

impl FseShares {
    pub fn predefined(field: &Field) -> Self {
        let mut shares = Self::zeroed();
        let counts = field.usual.iter().flat_map(|&(count, symbols)| iter::repeat_n(count, symbols));
        shares.counts.iter_mut().zip(counts).for_each(|(slot, count)| *slot = count);
        shares.log = shares.counts.into_iter().map(states_of).sum::<usize>().ilog2();
        shares
    }

    /// A table of one state, which takes no bits.
    pub fn of_one_symbol(field: &Field, symbol: usize) -> Option<Self> {
        let mut shares = Self::zeroed();
        *shares.counts[..field.symbols].get_mut(symbol)? = 1;
        Some(shares)
    }

    pub fn read(field: &Field, section: &mut Section) -> Option<Self> {
        let bytes = section.bytes;
        let mut shares = Self { log: LOG_BIAS + bits_at(bytes, 0, 4) as u32, ..Self::zeroed() };
        let mut unassigned = (shares.log <= field.max_log).then(|| 1usize << shares.log)?;
        let mut position = 4;
        let mut symbol = 0;
        while unassigned > 0 {
            // The largest possible value sets the width. What that width has to spare makes small values a bit shorter.
            let width = bit_width(unassigned as u64 + 1);
            let spare = (1 << width) - 2 - unassigned;
            let (low, whole) = (bits_at(bytes, position, width - 1), bits_at(bytes, position, width));
            let value = if low < spare || low == whole { low } else { whole - spare };
            position += width as usize - usize::from(low < spare);

            let count = value.checked_sub(1).map_or(RARE, |count| count as u16);
            *shares.counts[..field.symbols].get_mut(symbol)? = count;
            unassigned -= states_of(count);
            symbol += 1;
            let mut more_zeros = count == 0;
            while more_zeros {
                let zeros = bits_at(bytes, position, 2);
                position += 2;
                symbol += zeros;
                more_zeros = zeros == 3;
            }
        }
        section.take(position.div_ceil(8)).map(|_| shares)
    }

    /// Fills the start of `out` from a stream in which two states take turns. Returns the number of symbols.
    pub fn decode_in_turns(&self, stream: Section, out: &mut [u8]) -> Option<usize> {
        let cells = self.cells();
        let mut left = stream.into_stream()?.bits as usize;
        let mut take = |count: u32| {
            left = left.checked_sub(count as usize)?;
            Some(bits_at(stream.bytes, left, count))
        };
        let mut states = [take(self.log)?, take(self.log)?];
        for turn in 0..out.len() - 1 {
            let (symbol, rank) = cells[states[turn % 2]];
            out[turn] = symbol;
            let count = self.log - rank.ilog2();
            let Some(bits) = take(count) else {
                out[turn + 1] = cells[states[1 - turn % 2]].0;
                return Some(turn + 2);
            };
            states[turn % 2] = (rank << count) - cells.len() + bits;
        }
        None
    }

    /// By state, its symbol and its rank, as `FseDecoder` in the kernels has them.
    fn cells(&self) -> Vec<(u8, usize)> {
        let size = 1 << self.log;
        let symbols = (0u8..).zip(self.counts);
        let rare = symbols.clone().filter(|&(_, count)| count == RARE);
        let common = symbols.flat_map(|(symbol, count)| iter::repeat_n(symbol, usize::from(count % RARE)));
        let rare_start = size - rare.clone().count();

        let mut owners = vec![0; size];
        let walk = (0..size).map(|turn| turn * (size / 2 + size / 8 + 3) % size).filter(|&state| state < rare_start);
        walk.zip(common).for_each(|(state, symbol)| owners[state] = symbol);
        owners.iter_mut().rev().zip(rare).for_each(|(owner, (symbol, _))| *owner = symbol);

        let mut ranks = self.counts.map(states_of);
        let ranked = |symbol: u8| {
            ranks[usize::from(symbol)] += 1;
            (symbol, ranks[usize::from(symbol)] - 1)
        };
        owners.into_iter().map(ranked).collect()
    }
}
