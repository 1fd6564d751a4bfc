//! The Huffman code of a block's literals.

use std::iter;

use super::fse::{FseTable, MIN_LOG};
use crate::algorithm::tuning::{FSE_SYMBOLS, HUFFMAN_MAX_BITS};

/// A description's first byte is below this if its weights are coded, and then gives their size.
const PLAIN_WEIGHTS: usize = 128;

pub struct HuffmanCode {
    /// By byte, its code above its length in four bits.
    pub codes: [u16; 256],
    /// From which a decoder makes the same code.
    pub description: Vec<u8>,
    /// What all literals take.
    pub bits: usize,
}

impl HuffmanCode {
    /// For bytes that occur so often. `None` if there are none, or the format cannot describe their code.
    pub fn new(counts: &[u32; 256]) -> Option<Self> {
        let mut bytes: Vec<usize> = (0..256).filter(|&byte| counts[byte] > 0).collect();
        if let [only] = bytes[..] {
            bytes.push(usize::from(only == 0));
        }
        let last = *bytes.iter().max()?;
        bytes.sort_by_key(|&byte| counts[byte]);

        // Rare bytes count as more frequent than they are, until no code is too long.
        let floors =
            iter::successors(Some((counts.iter().sum::<u32>() >> HUFFMAN_MAX_BITS).max(1)), |floor| Some(2 * floor));
        let mut trees = floors.map(|floor| code_lengths(bytes.iter().map(|&byte| counts[byte].max(floor)).collect()));
        let lengths = trees.find(|lengths| lengths.iter().all(|&length| usize::from(length) <= HUFFMAN_MAX_BITS))?;

        // A code takes 2^(weight - 1) of the longest codes' places. The format hands them out by weight, then by byte.
        let (longest, mut weights) = (*lengths.iter().max()?, [0; 256]);
        bytes.iter().zip(lengths).for_each(|(&byte, length)| weights[byte] = longest + 1 - length);
        bytes.sort_unstable_by_key(|&byte| (weights[byte], byte));
        let (mut codes, mut place, mut bits) = ([0; 256], 0, 0);
        for byte in bytes {
            let (unused_bits, length) = (weights[byte] - 1, longest + 1 - weights[byte]);
            codes[byte] = (place >> unused_bits) << 4 | u16::from(length);
            place += 1 << unused_bits;
            bits += counts[byte] as usize * usize::from(length);
        }
        // The last weight follows from the others.
        Some(Self { codes, description: describe(&weights[..last])?, bits })
    }
}

/// The depths of the leaves of a Huffman tree. There are at least two, and their `counts` ascend.
fn code_lengths(mut counts: Vec<u32>) -> Vec<u8> {
    // Inner nodes are made in ascending order too, so the two lightest nodes are at the front of two queues.
    let leaves = counts.len();
    let (mut next_leaf, mut next_inner, mut parents) = (0, leaves, vec![0; 2 * leaves - 2]);
    for parent in leaves..2 * leaves - 1 {
        let mut sum = 0;
        for _ in 0..2 {
            let is_leaf = next_leaf < leaves && (next_inner == parent || counts[next_leaf] <= counts[next_inner]);
            let next = if is_leaf { &mut next_leaf } else { &mut next_inner };
            sum += counts[*next];
            parents[*next] = parent;
            *next += 1;
        }
        counts.push(sum);
    }
    let mut depths = vec![0; counts.len()];
    parents.iter().enumerate().rev().for_each(|(node, &parent)| depths[node] = depths[parent] + 1);
    depths.truncate(leaves);
    depths
}

/// In the shorter of the format's two ways.
fn describe(weights: &[u8]) -> Option<Vec<u8>> {
    let plain = (weights.len() <= PLAIN_WEIGHTS).then(|| {
        let pairs = weights.chunks(2).map(|pair| pair[0] << 4 | pair.get(1).unwrap_or(&0));
        iter::once((PLAIN_WEIGHTS - 1 + weights.len()) as u8).chain(pairs).collect()
    });
    let coded = (weights.len() >= 2).then(|| {
        let mut counts = [0; FSE_SYMBOLS];
        weights.iter().for_each(|&weight| counts[usize::from(weight)] += 1);
        let table = FseTable::new(&counts, MIN_LOG);
        [table.describe(), table.encode_in_turns(weights)].concat()
    });
    let coded =
        coded.filter(|coded| coded.len() < PLAIN_WEIGHTS).map(|coded| [&[coded.len() as u8], &coded[..]].concat());
    plain.into_iter().chain(coded).min_by_key(Vec::len)
}
