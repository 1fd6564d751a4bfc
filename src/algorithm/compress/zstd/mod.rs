//! The launch plan of `kernels/compress/zstd_sequences.cuh` and `zstd_streams.cuh`. The format is that of RFC 8878.
//!
//! The device counts each block's symbols, the host makes its [`huffman`] and [`fse`] tables, and the device writes
//! the streams with them. [`block`] puts the headers around those.

mod bits;
mod block;
mod fse;
mod huffman;

use self::block::{Block, BlockPlan, StreamEnds, SymbolCounts, put_raw_block};
use super::matches::{BLOCK_BYTES, Frame, MAX_BLOCK_MATCHES, MatchRules, Matches, RawMatches};
use crate::algorithm::tuning::MAP_THREADS;
use crate::device::{DevicePtr, DeviceResult, Kernel, Stream};

const RULES: MatchRules = MatchRules { max_offset: u32::MAX, literal_bits: 5, repeated_match_bits: 6 };
const MAGIC: u32 = 0xfd2f_b528;
/// The window is the whole frame, whose size follows in four bytes.
const SINGLE_SEGMENT: u8 = 0b1010_0000;
/// A bit in the first byte of a block's header.
const LAST_BLOCK: u8 = 1;
/// The headers of a frame and of its prefix.
const HEAD_BYTES: usize = 12;

#[repr(C)]
struct CollectSequencesArgs {
    matches: RawMatches,
    literals: DevicePtr,
    sequences: DevicePtr,
    counts: DevicePtr,
}

#[repr(C)]
struct ZstdStreamsArgs {
    blocks: DevicePtr,
    literals: DevicePtr,
    sequences: DevicePtr,
    plans: DevicePtr,
    out: DevicePtr,
    ends: DevicePtr,
}

const COLLECT_SEQUENCES: Kernel<CollectSequencesArgs> = Kernel::new(c"collect_sequences", MAP_THREADS);
const WRITE_STREAMS: Kernel<ZstdStreamsArgs> = Kernel::new(c"write_zstd_streams", MAP_THREADS);

/// Each frame as a zstd frame.
///
/// # Safety
/// That of [`Matches::find`].
pub unsafe fn compress_zstd(stream: &Stream, data: DevicePtr, frames: &[Frame]) -> DeviceResult<Vec<Vec<u8>>> {
    // SAFETY: by the caller's contract.
    let matches = unsafe { Matches::find(stream, data, frames, RULES) }?;
    let count = matches.blocks.len();
    let (literals, counts) = (stream.allocate::<u8>(matches.size)?, stream.allocate::<SymbolCounts>(count)?);
    let sequences = stream.allocate::<u64>(count * MAX_BLOCK_MATCHES)?;
    let args = CollectSequencesArgs {
        matches: matches.raw,
        literals: literals.ptr(),
        sequences: sequences.ptr(),
        counts: counts.ptr(),
    };
    // SAFETY: there is room for a literal for each byte, a sequence for each match, and counts for each block.
    unsafe { stream.launch(&COLLECT_SEQUENCES, count, &args) }?;

    let (mut blocks, mut plans, mut out_size) = (Vec::new(), Vec::new(), 0);
    for (bytes, counts) in matches.blocks.iter().zip(stream.read_many(counts.ptr(), count)?) {
        let [data, literals] = [data, literals.ptr()].map(|all| all.offset(bytes.start as usize));
        let (block, plan) = Block::plan(&counts, data, (bytes.end - bytes.start) as usize, literals, out_size);
        out_size = block.room.end.next_multiple_of(size_of::<u64>());
        blocks.push(block);
        plans.push(plan);
    }
    let (plans, out) = (stream.write::<BlockPlan>(&plans)?, stream.filled::<u8>(out_size, 0)?);
    let ends = stream.allocate::<StreamEnds>(count)?;
    let args = ZstdStreamsArgs {
        blocks: matches.raw.blocks,
        literals: literals.ptr(),
        sequences: sequences.ptr(),
        plans: plans.ptr(),
        out: out.ptr(),
        ends: ends.ptr(),
    };
    // SAFETY: each plan has a code for every symbol that its block has, and room for the most bits that they can take.
    unsafe { stream.launch(&WRITE_STREAMS, count, &args) }?;

    let (ends, written) = (stream.read_many(ends.ptr(), count)?, stream.read_pinned(out.ptr(), out_size)?);
    let mut blocks = blocks.iter().zip(&ends);
    Ok(frames
        .iter()
        .map(|frame| assemble(frame, blocks.by_ref().take(frame.block_count()).collect(), &written))
        .collect())
}

fn assemble(frame: &Frame, blocks: Vec<(&Block, &StreamEnds)>, written: &[u8]) -> Vec<u8> {
    let most_bytes: usize = blocks.iter().map(|(block, _)| block.most_bytes()).sum();
    let mut out = Vec::with_capacity(HEAD_BYTES + frame.prefix.len() + most_bytes);
    out.extend(MAGIC.to_le_bytes());
    out.push(SINGLE_SEGMENT);
    out.extend((frame.size() as u32).to_le_bytes());

    let mut last = None;
    for piece in frame.prefix.chunks(BLOCK_BYTES) {
        last = Some(put_raw_block(&mut out, piece));
    }
    for (block, ends) in blocks {
        last = Some(block.put(&mut out, &written[block.room.clone()], ends));
    }
    let last = last.unwrap_or_else(|| put_raw_block(&mut out, &[]));
    out[last] |= LAST_BLOCK;
    out
}
