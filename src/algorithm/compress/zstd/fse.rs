//! Tables for finite state entropy, which codes zstd's sequences and the weights of its Huffman trees.

use std::iter;

use bytemuck::{Pod, Zeroable};

use super::bits::BitWriter;
use crate::algorithm::bit_width;
use crate::algorithm::tuning::{FSE_MAX_STATES, FSE_SYMBOLS};

/// A description states its table's log less this.
const LOG_BIAS: u32 = 5;
/// Every symbol can then have a state.
pub const MIN_LOG: u32 = FSE_SYMBOLS.ilog2();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FseTable {
    states: [u16; FSE_MAX_STATES],
    starts: [u16; FSE_SYMBOLS],
    weights: [u16; FSE_SYMBOLS],
    log: u32,
}

impl FseTable {
    /// For symbols that occur so often, at least one of them at all.
    pub fn new(counts: &[u32; FSE_SYMBOLS], max_log: u32) -> Self {
        // A larger table is more exact, but takes more bits to describe.
        let log = bit_width(counts.iter().sum::<u32>().into()).saturating_sub(2).clamp(MIN_LOG, max_log);
        let (size, weights) = (1 << log, normalize(counts, 1 << log));

        // The format fixes which states a symbol gets.
        let (mut owners, stride) = ([0; FSE_MAX_STATES], size / 2 + size / 8 + 3);
        let symbols = (0..FSE_SYMBOLS).flat_map(|symbol| iter::repeat_n(symbol, weights[symbol].into()));
        symbols.enumerate().for_each(|(turn, symbol)| owners[turn * stride % size] = symbol);

        let mut table = Self { weights, log, ..Self::zeroed() };
        (1..FSE_SYMBOLS).for_each(|symbol| table.starts[symbol] = table.starts[symbol - 1] + weights[symbol - 1]);
        let mut next = table.starts;
        for (state, &symbol) in owners[..size].iter().enumerate() {
            table.states[usize::from(next[symbol])] = (size + state) as u16;
            next[symbol] += 1;
        }
        table
    }

    /// The most that symbols which occur so often can take, with the last state.
    pub fn most_bits(&self, counts: &[u32; FSE_SYMBOLS]) -> usize {
        let used = counts.iter().zip(self.weights).filter(|(_, weight)| *weight > 0);
        (self.log + used.map(|(count, weight)| count * (self.log - weight.ilog2())).sum::<u32>()) as usize
    }

    /// The weights, from which a decoder makes the same table.
    pub fn describe(&self) -> Vec<u8> {
        let (mut out, mut unassigned, mut weights) =
            (BitWriter::default(), 1 << self.log, self.weights.iter().peekable());
        out.put(self.log - LOG_BIAS, 4);
        while unassigned > 0
            && let Some(&weight) = weights.next()
        {
            // The largest possible value sets the width. What that width has to spare makes small values a bit shorter.
            let (value, largest) = (u32::from(weight) + 1, unassigned + 1);
            let width = bit_width(largest.into());
            let spare = (1 << width) - 1 - largest;
            out.put(if value >> (width - 1) > 0 { value + spare } else { value }, width - u32::from(value < spare));
            unassigned -= u32::from(weight);
            if weight == 0 {
                let further_zeros = iter::from_fn(|| weights.next_if_eq(&&0)).count() as u32;
                (0..further_zeros / 3).for_each(|_| out.put(3, 2));
                out.put(further_zeros % 3, 2);
            }
        }
        out.bytes
    }

    /// The stream of two states that take the `symbols` in turn. There are at least two.
    pub fn encode_in_turns(&self, symbols: &[u8]) -> Vec<u8> {
        let (mut out, mut states) = (BitWriter::default(), [0; 2]);
        for (index, &symbol) in symbols.iter().enumerate().rev() {
            let (state, symbol) = (&mut states[index % 2], usize::from(symbol));
            let (weight, mut place) = (u32::from(self.weights[symbol]), u32::from(self.starts[symbol]));
            if *state > 0 {
                let bits = (*state / weight).ilog2();
                out.put(*state, bits);
                place += (*state >> bits) - weight;
            }
            *state = self.states[place as usize].into();
        }
        states.into_iter().rev().for_each(|state| out.put(state, self.log));
        out.put(1, 1);
        out.bytes
    }
}

/// Shares out `size` states in proportion to the counts.
fn normalize(counts: &[u32; FSE_SYMBOLS], size: usize) -> [u16; FSE_SYMBOLS] {
    let total: usize = counts.iter().map(|&count| count as usize).sum();
    let mut weights =
        counts.map(|count| ((count as usize * size + total / 2) / total).max(count.min(1) as usize) as u16);
    // Some decoders refuse a table of one symbol, and a stream of Huffman weights would have no bits to show its end.
    if let Some(only) = counts.iter().position(|&count| count as usize == total) {
        weights[usize::from(only == 0)] = 1;
    }

    // Rounding leaves a few states too many or too few. Each is taken where it saves least, or given where it saves most.
    let saving = |symbol: usize, from: u16| (u64::from(counts[symbol]) << 16) / (2 * u64::from(from) + 1);
    let assigned: usize = weights.iter().map(|&weight| usize::from(weight)).sum();
    for _ in size..assigned {
        let spared = (0..FSE_SYMBOLS).filter(|&symbol| weights[symbol] > 1);
        let cheapest = spared.min_by_key(|&symbol| saving(symbol, weights[symbol] - 1));
        weights[cheapest.expect("there are more states than symbols")] -= 1;
    }
    for _ in assigned..size {
        let neediest = (0..FSE_SYMBOLS).max_by_key(|&symbol| saving(symbol, weights[symbol]));
        weights[neediest.expect("there are symbols")] += 1;
    }
    weights
}
