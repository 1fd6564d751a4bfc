//! The launch plan of `kernels/compress/matches.cuh`.
//!
//! It sorts the positions of a page by the hash of their next bytes. That puts each beside its nearest earlier twin,
//! so that every thread can parse a stretch of its own.

use bytemuck::{Pod, Zeroable};

use crate::algorithm::pairs::RawPairs;
use crate::algorithm::radix::radix_sorted;
use crate::algorithm::tuning::{MAP_THREADS, MATCH_HASH_BITS, MIN_MATCH_BYTES, STRETCH_BYTES};
use crate::algorithm::{Pairs, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

/// What one block of threads compresses, which is also the most that a block of zstd may hold.
pub const BLOCK_BYTES: usize = MAP_THREADS * STRETCH_BYTES;
pub const MAX_BLOCK_MATCHES: usize = BLOCK_BYTES / MIN_MATCH_BYTES;
/// The device memory that a block takes: a byte's pair in two buffers, its link, and its share of the matches and the output.
pub const BLOCK_FOOTPRINT: usize = 28 * BLOCK_BYTES;
/// Of one call. They fill a large card, and more would only take memory.
pub const MAX_BLOCKS: usize = 128;

/// Bytes that are compressed by themselves.
pub struct Frame {
    /// The first of them, which are on the host and are stored as they are.
    pub prefix: Vec<u8>,
    /// The others follow those of the frame before on the device.
    pub device_bytes: usize,
}

impl Frame {
    pub fn size(&self) -> usize {
        self.prefix.len() + self.device_bytes
    }

    pub fn block_count(&self) -> usize {
        self.device_bytes.div_ceil(BLOCK_BYTES)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FrameBlock {
    frame_start: u32,
    pub start: u32,
    pub end: u32,
}

#[repr(C)]
struct LinkArgs {
    data: DevicePtr,
    hashes: RawPairs,
    distances: DevicePtr,
    size: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawMatches {
    pub data: DevicePtr,
    pub blocks: DevicePtr,
    found: DevicePtr,
    counts: DevicePtr,
}

#[repr(C)]
pub struct MatchRules {
    pub max_offset: u32,
    pub literal_bits: u32,
    pub repeated_match_bits: u32,
}

#[repr(C)]
struct FindMatchesArgs {
    matches: RawMatches,
    distances: DevicePtr,
    rules: MatchRules,
}

const HASH_POSITIONS: Kernel<LinkArgs> = Kernel::new(c"hash_positions", MAP_THREADS);
const LINK_POSITIONS: Kernel<LinkArgs> = Kernel::new(c"link_positions", MAP_THREADS);
const FIND_MATCHES: Kernel<FindMatchesArgs> = Kernel::new(c"find_matches", MAP_THREADS);

/// The matches in each block of some frames.
pub struct Matches {
    pub raw: RawMatches,
    pub blocks: Vec<FrameBlock>,
    /// The frames' bytes on the device.
    pub size: usize,
    _memory: [DeviceBuffer; 3],
}

impl Matches {
    /// # Safety
    /// `data` has the device bytes of `frames`, which have at most [`MAX_BLOCKS`] blocks.
    pub unsafe fn find(stream: &Stream, data: DevicePtr, frames: &[Frame], rules: MatchRules) -> DeviceResult<Self> {
        let (blocks, size) = (cut_into_blocks(frames), frames.iter().map(|frame| frame.device_bytes).sum());
        let memory = [
            stream.write(&blocks)?,
            stream.allocate::<u64>(blocks.len() * MAX_BLOCK_MATCHES)?,
            stream.allocate::<u32>(blocks.len() * MAP_THREADS)?,
        ];
        let raw = RawMatches { data, blocks: memory[0].ptr(), found: memory[1].ptr(), counts: memory[2].ptr() };
        if size > 0 {
            // SAFETY: by the caller's contract.
            let distances = unsafe { link_positions(stream, data, size) }?;
            let args = FindMatchesArgs { matches: raw, distances: distances.ptr(), rules };
            // SAFETY: the blocks lie within the data, and each has room for the most matches that it can have.
            unsafe { stream.launch(&FIND_MATCHES, blocks.len(), &args) }?;
        }
        Ok(Self { raw, blocks, size, _memory: memory })
    }
}

/// A frame's blocks are about equally large, since a small one would not pay for its tables.
fn cut_into_blocks(frames: &[Frame]) -> Vec<FrameBlock> {
    let (mut blocks, mut frame_start) = (Vec::new(), 0);
    for frame in frames {
        let bound = |block: usize| frame_start + (frame.device_bytes * block / frame.block_count()) as u32;
        let cut = |block| FrameBlock { frame_start, start: bound(block), end: bound(block + 1) };
        blocks.extend((0..frame.block_count()).map(cut));
        frame_start += frame.device_bytes as u32;
    }
    blocks
}

/// # Safety
/// `data` has `size` bytes.
unsafe fn link_positions(stream: &Stream, data: DevicePtr, size: usize) -> DeviceResult<DeviceBuffer> {
    let (hashes, distances) =
        (Pairs::allocate(stream, size, MATCH_HASH_BITS as u32, true)?, stream.allocate::<u32>(size)?);
    let args =
        |hashes: &Pairs| LinkArgs { data, hashes: hashes.input(), distances: distances.ptr(), size: size as u32 };
    // SAFETY: by the caller's contract, and there is a pair for each byte.
    unsafe { stream.launch(&HASH_POSITIONS, map_blocks(size), &args(&hashes)) }?;
    let sorted = radix_sorted(stream, hashes)?;
    // SAFETY: the values are the positions, each of which has a distance.
    unsafe { stream.launch(&LINK_POSITIONS, map_blocks(size), &args(&sorted)) }?;
    Ok(distances)
}
