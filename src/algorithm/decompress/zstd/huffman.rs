//! Descriptions of Huffman trees.

use super::bits::Section;
use super::fse::{Field, FseShares};
use crate::algorithm::tuning::{HUFFMAN_MAX_BITS, HUFFMAN_SYMBOLS};

const WEIGHTS: Field = Field { symbols: HUFFMAN_MAX_BITS + 1, max_log: 6, usual: &[] };

/// A literal of weight w > 0 has 2^(w - 1) cells of a table. Invariant: they add up to 2^log, which the device relies on.
#[derive(Clone, Copy)]
pub struct Tree {
    pub weights: [u8; HUFFMAN_SYMBOLS],
    pub log: u32,
}

impl Tree {
    /// Its one code has no bits.
    pub fn of_one_literal(literal: u8) -> Self {
        let mut weights = [0; HUFFMAN_SYMBOLS];
        weights[usize::from(literal)] = 1;
        Self { weights, log: 0 }
    }

    pub fn read(section: &mut Section) -> Option<Self> {
        let mut weights = [0; HUFFMAN_SYMBOLS];
        let stated = match section.number(1)? {
            bytes @ ..128 => {
                let mut coded = section.take(bytes)?;
                FseShares::read(&WEIGHTS, &mut coded)?.decode_in_turns(coded, &mut weights[..HUFFMAN_SYMBOLS - 1])?
            }
            header => {
                let count = header - 127;
                let nibbles = section.take(count.div_ceil(2))?.bytes.iter().flat_map(|pair| [pair >> 4, pair & 15]);
                weights[..count].iter_mut().zip(nibbles).for_each(|(weight, nibble)| *weight = nibble);
                count
            }
        };
        // The last literal takes the cells that are left.
        let cells: usize = weights.iter().map(|weight| (1 << weight) / 2).sum();
        let log = cells.checked_ilog2()? + 1;
        let left = (1usize << log) - cells;
        weights[stated] = left.ilog2() as u8 + 1;
        let is_whole = left.is_power_of_two() && log as usize <= HUFFMAN_MAX_BITS && weights.contains(&1);
        is_whole.then_some(Self { weights, log })
    }
}
