//! The frame's header, and those of its blocks.

use bytemuck::{Pod, Zeroable};

use super::bits::{CodedStream, Section};
use super::fse::{self, FseShares};
use super::huffman::Tree;
use crate::algorithm::tuning::{HUFFMAN_SYMBOLS, LITERAL_STREAMS, RECENT_OFFSETS, SEQUENCE_FIELDS};
use crate::device::DevicePtr;

const MAGIC: usize = 0xfd2f_b528;
const MAX_BLOCK_BYTES: usize = 128 << 10;
const MAX_WINDOW_LOG: usize = 27;
/// A block's description has about so many bytes. With far more blocks, a frame would take more memory than its output.
const BYTES_PER_BLOCK: usize = 1024;
const SPARE_BLOCKS: usize = 8;

/// The types of a block, and also those of its literals.
const RAW: usize = 0;
const REPEATED: usize = 1;
const COMPRESSED: usize = 2;

/// A block that is raw or one repeated byte stands here as one with such literals, and with no sequences.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ZstdBlock {
    pub frame: DevicePtr,
    pub literals: DevicePtr,
    pub sequences: DevicePtr,
    /// If there are none, the first says where the raw literals start.
    pub literal_streams: [CodedStream; LITERAL_STREAMS],
    pub sequence_stream: CodedStream,
    pub literal_stream_count: u32,
    pub literal_count: u32,
    pub sequence_count: u32,
    pub max_size: u32,
    pub recent_offsets: [u32; RECENT_OFFSETS],
    pub huffman_log: u32,
    pub weights: [u8; HUFFMAN_SYMBOLS],
    pub shares: [FseShares; SEQUENCE_FIELDS],
    pub padding: u32,
}

/// The blocks, without their addresses. `None` unless `bytes` are one plain frame that may have `size` bytes of output.
pub fn read_frame(bytes: &[u8], size: usize) -> Option<Vec<ZstdBlock>> {
    let mut rest = Section { bytes, start: 0 };
    let max_size = read_window_size(&mut rest, size)?.min(MAX_BLOCK_BYTES);
    let mut inherited = InheritedTables::default();
    let mut blocks = Vec::new();
    let mut least_output = 0;
    while blocks.len() < SPARE_BLOCKS + size / BYTES_PER_BLOCK {
        let header = rest.number(3)?;
        let (is_last, kind, length) = (header & 1 == 1, header >> 1 & 3, header >> 3);
        let mut block = ZstdBlock { max_size: max_size as u32, ..ZstdBlock::zeroed() };
        if kind == COMPRESSED {
            let mut content = rest.take(length)?;
            block.read_literals(&mut content, &mut inherited.tree)?;
            block.read_sequences(content, &mut inherited.shares)?;
        } else {
            block.read_plain_literals(kind, length, &mut rest)?;
        }
        // A match has at least three bytes.
        least_output += block.literal_count as usize + 3 * block.sequence_count as usize;
        if length.max(block.literal_count as usize) > max_size || least_output > size {
            return None;
        }
        blocks.push(block);
        if is_last {
            return rest.bytes.is_empty().then_some(blocks);
        }
    }
    None
}

/// Reads the frame's header. The device takes no frame with a checksum or a dictionary.
fn read_window_size(rest: &mut Section, size: usize) -> Option<usize> {
    let (magic, descriptor) = (rest.number(4)?, rest.number(1)?);
    let is_one_segment = descriptor & 0x20 != 0;
    let window = if is_one_segment {
        size
    } else {
        let byte = rest.number(1)?;
        let log = 10 + (byte >> 3);
        (log <= MAX_WINDOW_LOG).then(|| (8 + (byte & 7)) << (log - 3))?
    };
    let stated = match descriptor >> 6 {
        0 if !is_one_segment => size,
        1 => rest.number(2)? + 256,
        log => rest.number(1 << log)?,
    };
    (magic == MAGIC && descriptor & 0x0f == 0 && stated == size).then_some(window)
}

/// What a block may take over from those before it.
#[derive(Default)]
struct InheritedTables {
    tree: Option<Tree>,
    shares: Option<[FseShares; SEQUENCE_FIELDS]>,
}

impl ZstdBlock {
    fn read_plain_literals(&mut self, kind: usize, count: usize, rest: &mut Section) -> Option<()> {
        self.literal_count = count as u32;
        match kind {
            RAW => self.literal_streams[0].start = rest.take(count)?.start as u32,
            REPEATED => self.use_tree(Tree::of_one_literal(rest.number(1)? as u8), 1),
            _ => return None,
        }
        Some(())
    }

    fn use_tree(&mut self, tree: Tree, streams: usize) {
        self.weights = tree.weights;
        self.huffman_log = tree.log;
        self.literal_stream_count = streams as u32;
    }

    fn read_literals(&mut self, content: &mut Section, tree: &mut Option<Tree>) -> Option<()> {
        let first = usize::from(*content.bytes.first()?);
        let (kind, format) = (first & 3, first >> 2 & 3);
        if kind < COMPRESSED {
            let count = if format & 1 == 0 { content.number(1)? >> 3 } else { content.number(2 + format / 2)? >> 4 };
            return self.read_plain_literals(kind, count, content);
        }

        let header_bytes = 2 + format.max(1);
        let size_bits = 4 * header_bytes - 2;
        let sizes = content.number(header_bytes)? >> 4;
        let mut coded = content.take(sizes >> size_bits)?;
        self.literal_count = (sizes & ((1 << size_bits) - 1)) as u32;
        if kind == COMPRESSED {
            *tree = Some(Tree::read(&mut coded)?);
        }
        // The library takes no fewer literals than these.
        let (streams, fewest) = if format == 0 { (1, 1) } else { (LITERAL_STREAMS, 6) };
        self.use_tree((*tree)?, streams);
        let mut jumps = coded.take(2 * (streams - 1))?;
        for stream in &mut self.literal_streams[..streams] {
            *stream = coded.take(jumps.number(2).unwrap_or(coded.bytes.len()))?.into_stream()?;
        }
        (self.literal_count >= fewest).then_some(())
    }

    fn read_sequences(&mut self, mut rest: Section, last: &mut Option<[FseShares; SEQUENCE_FIELDS]>) -> Option<()> {
        self.sequence_count = match rest.number(1)? {
            first @ ..128 => first,
            255 => rest.number(2)? + 0x7f00,
            first => (first - 128) << 8 | rest.number(1)?,
        } as u32;
        if self.sequence_count == 0 {
            return rest.bytes.is_empty().then_some(());
        }

        let modes = rest.number(1).filter(|modes| modes & 3 == 0)?;
        for (index, field) in fse::SEQUENCE_FIELDS.iter().enumerate() {
            self.shares[index] = match modes >> (6 - 2 * index) & 3 {
                0 => FseShares::predefined(field),
                1 => FseShares::of_one_symbol(field, rest.number(1)?)?,
                2 => FseShares::read(field, &mut rest)?,
                _ => last.as_ref()?[index],
            };
        }
        *last = Some(self.shares);
        self.sequence_stream = rest.into_stream()?;
        Some(())
    }
}
