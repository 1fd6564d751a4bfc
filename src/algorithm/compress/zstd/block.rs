//! One block of a zstd frame: which of its parts are coded, and the headers around the device's streams.

use std::array;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::fse::FseTable;
use super::huffman::HuffmanCode;
use crate::algorithm::tuning::{FSE_SYMBOLS, LITERAL_STREAMS, SEQUENCE_FIELDS};
use crate::device::DevicePtr;

/// The largest tables that the format allows for literal lengths, offsets and match lengths.
const MAX_LOGS: [u32; SEQUENCE_FIELDS] = [9, 8, 9];
/// Says that a table follows for each field.
const ALL_TABLES_FOLLOW: u8 = 0b1010_1000;

/// The types of a block, and also those of its literals.
const RAW: usize = 0;
const COMPRESSED: usize = 2;
/// Marks the header of the literals whose sizes are widest: one of 20 bits if they are raw, and else two of 18.
const WIDEST_SIZES: usize = 3 << 2;

const BLOCK_HEADER_BYTES: usize = 3;
const RAW_LITERALS_HEADER_BYTES: usize = 3;
const CODED_LITERALS_HEADER_BYTES: usize = 5;
/// The sizes of all streams of literals but the last.
const JUMP_TABLE_BYTES: usize = 2 * (LITERAL_STREAMS - 1);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FieldCounts {
    symbols: [u32; FSE_SYMBOLS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SymbolCounts {
    literals: [u32; 256],
    fields: [FieldCounts; SEQUENCE_FIELDS],
    extra_bits: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BlockPlan {
    raw: DevicePtr,
    raw_bytes: u32,
    coded_literals: u32,
    sequences: u32,
    out_start: u32,
    huffman: [u16; 256],
    tables: [FseTable; SEQUENCE_FIELDS],
    padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StreamEnds {
    literals: [u32; LITERAL_STREAMS],
    sequences: u32,
}

pub struct Block {
    /// Its part of the device's output.
    pub room: Range<usize>,
    /// Absent if the block is raw.
    headers: Option<Headers>,
}

struct Headers {
    literals: usize,
    /// Absent if the literals are raw.
    huffman: Option<Vec<u8>>,
    /// All that comes before the stream of the sequences.
    sequences: Vec<u8>,
}

impl Block {
    /// For the `size` bytes at `data`, whose literals are at `literals`. Its room begins at `out_start`.
    pub fn plan(
        counts: &SymbolCounts,
        data: DevicePtr,
        size: usize,
        literals: DevicePtr,
        out_start: usize,
    ) -> (Self, BlockPlan) {
        let empty = BlockPlan { out_start: out_start as u32, ..BlockPlan::zeroed() };
        let mut plan = empty;
        let (huffman, literal_bytes) = plan.code_literals(&counts.literals, literals);
        let (sequences, sequence_bytes) = plan.code_sequences(counts);
        let headers = Headers { literals: (plan.raw_bytes + plan.coded_literals) as usize, huffman, sequences };
        let block = Self { room: out_start..out_start + literal_bytes + sequence_bytes, headers: Some(headers) };
        if block.most_bytes() < size {
            return (block, plan);
        }
        (
            Self { room: out_start..out_start + size, headers: None },
            BlockPlan { raw: data, raw_bytes: size as u32, ..empty },
        )
    }

    pub fn most_bytes(&self) -> usize {
        let headers = self.headers.as_ref().map_or(0, |headers| {
            CODED_LITERALS_HEADER_BYTES
                + headers.huffman.as_ref().map_or(0, |tree| tree.len() + JUMP_TABLE_BYTES)
                + headers.sequences.len()
        });
        BLOCK_HEADER_BYTES + headers + self.room.len()
    }

    /// Appends the block, whose room holds `written`. Returns where it starts.
    pub fn put(&self, out: &mut Vec<u8>, written: &[u8], ends: &StreamEnds) -> usize {
        let Some(headers) = &self.headers else { return put_raw_block(out, written) };
        let (literals, sequences) =
            written[..ends.sequences as usize].split_at(ends.literals[LITERAL_STREAMS - 1] as usize);
        let mut head = Vec::new();
        match &headers.huffman {
            None => put_number(&mut head, RAW | WIDEST_SIZES | headers.literals << 4, RAW_LITERALS_HEADER_BYTES),
            Some(tree) => {
                let sizes = headers.literals << 4 | (tree.len() + JUMP_TABLE_BYTES + literals.len()) << 22;
                put_number(&mut head, COMPRESSED | WIDEST_SIZES | sizes, CODED_LITERALS_HEADER_BYTES);
                head.extend(tree);
                let starts = [0].iter().chain(&ends.literals);
                for (start, end) in starts.zip(&ends.literals).take(LITERAL_STREAMS - 1) {
                    put_number(&mut head, (end - start) as usize, 2);
                }
            }
        }
        put_block(out, COMPRESSED, &[&head, literals, &headers.sequences, sequences])
    }
}

impl BlockPlan {
    /// Returns the description of their code, if one pays, and the most bytes that the device writes.
    fn code_literals(&mut self, counts: &[u32; 256], literals: DevicePtr) -> (Option<Vec<u8>>, usize) {
        let count = counts.iter().sum();
        if let Some(HuffmanCode { codes, description, bits }) = HuffmanCode::new(counts) {
            // The end of each stream takes up to a byte.
            let bytes = bits / 8 + LITERAL_STREAMS;
            if description.len() + JUMP_TABLE_BYTES + bytes < count as usize {
                (self.huffman, self.coded_literals) = (codes, count);
                return (Some(description), bytes);
            }
        }
        (self.raw, self.raw_bytes) = (literals, count);
        (None, count as usize)
    }

    /// Returns their header, and the most bytes that the device writes.
    fn code_sequences(&mut self, SymbolCounts { fields, extra_bits, .. }: &SymbolCounts) -> (Vec<u8>, usize) {
        self.sequences = fields[0].symbols.iter().sum();
        let mut header = match self.sequences {
            0 => return (vec![0], 0),
            count @ ..0x80 => vec![count as u8],
            count @ ..0x7f00 => (count as u16 | 0x8000).to_be_bytes().into(),
            count => [0xff].into_iter().chain(((count - 0x7f00) as u16).to_le_bytes()).collect(),
        };
        header.push(ALL_TABLES_FOLLOW);
        self.tables = array::from_fn(|field| FseTable::new(&fields[field].symbols, MAX_LOGS[field]));
        header.extend(self.tables.iter().flat_map(FseTable::describe));
        let bits: usize = self.tables.iter().zip(fields).map(|(table, counts)| table.most_bits(&counts.symbols)).sum();
        (header, (bits + *extra_bits as usize) / 8 + 1)
    }
}

/// Returns where the block starts.
pub fn put_raw_block(out: &mut Vec<u8>, bytes: &[u8]) -> usize {
    put_block(out, RAW, &[bytes])
}

fn put_block(out: &mut Vec<u8>, kind: usize, parts: &[&[u8]]) -> usize {
    let (start, size) = (out.len(), parts.iter().map(|part| part.len()).sum::<usize>());
    put_number(out, kind << 1 | size << 3, BLOCK_HEADER_BYTES);
    parts.iter().for_each(|part| out.extend(*part));
    start
}

fn put_number(out: &mut Vec<u8>, number: usize, bytes: usize) {
    out.extend(&number.to_le_bytes()[..bytes]);
}
