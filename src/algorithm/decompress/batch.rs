//! The launch plan of `kernels/decompress`.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use super::packed::{Form, Packed};
use super::zstd::ZstdBlock;
use crate::algorithm::tuning::{MAP_THREADS, ZSTD_BLOCKS_PER_WARP};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PackedFrame {
    input: DevicePtr,
    out: DevicePtr,
    in_size: u32,
    out_size: u32,
    first_block: u32,
    block_count: u32,
}

#[repr(C)]
struct UnpackArgs {
    frames: DevicePtr,
    is_corrupt: DevicePtr,
}

#[repr(C)]
struct ZstdBlockArgs {
    blocks: DevicePtr,
    is_corrupt: DevicePtr,
    block_count: u32,
}

#[repr(C)]
struct ZstdFrameArgs {
    frames: DevicePtr,
    blocks: DevicePtr,
    is_corrupt: DevicePtr,
}

const WARP_LANES: usize = 32;

const COPY_FRAMES: Kernel<UnpackArgs> = Kernel::new(c"copy_frames", MAP_THREADS);
const UNPACK_SNAPPY_FRAMES: Kernel<UnpackArgs> = Kernel::new(c"unpack_snappy_frames", MAP_THREADS);
const DECODE_ZSTD_LITERALS: Kernel<ZstdBlockArgs> = Kernel::new(c"decode_zstd_literals", WARP_LANES);
const DECODE_ZSTD_SEQUENCES: Kernel<ZstdBlockArgs> = Kernel::new(c"decode_zstd_sequences", WARP_LANES);
const UNPACK_ZSTD_FRAMES: Kernel<ZstdFrameArgs> = Kernel::new(c"unpack_zstd_frames", MAP_THREADS);

/// Frames that are unpacked together.
#[derive(Default)]
pub struct Unpacking {
    stored: Vec<PackedFrame>,
    snappy: Vec<PackedFrame>,
    zstd: Vec<PackedFrame>,
    blocks: Vec<ZstdBlock>,
}

impl Unpacking {
    /// `buffer` is the device's copy of the one that `packed` is in. Both sizes are below 2^31.
    pub fn add(&mut self, packed: &Packed, buffer: DevicePtr, out: DevicePtr) {
        let mut frame = PackedFrame {
            input: buffer.offset(packed.input.start),
            out,
            in_size: packed.input.len() as u32,
            out_size: packed.size as u32,
            first_block: self.blocks.len() as u32,
            block_count: 0,
        };
        match &packed.form {
            Form::Stored => self.stored.push(frame),
            Form::Snappy => self.snappy.push(frame),
            Form::Zstd(blocks) => {
                frame.block_count = blocks.len() as u32;
                self.blocks.extend(blocks.iter().map(|block| ZstdBlock { frame: frame.input, ..*block }));
                self.zstd.push(frame);
            }
        }
    }

    /// Queues the work. If a frame is corrupt, its output is junk and the u32 at `is_corrupt` becomes 1.
    ///
    /// # Safety
    /// The stream keeps each input and output alive. An output is aligned like a buffer, and has room for its frame.
    pub unsafe fn run(mut self, stream: &Stream, is_corrupt: DevicePtr) -> DeviceResult<()> {
        // Writing a table waits for the stream, so all are written before the first launch.
        let stored = write_largest_first(stream, &mut self.stored)?;
        let snappy = write_largest_first(stream, &mut self.snappy)?;
        let zstd = write_largest_first(stream, &mut self.zstd)?;
        let scratch = (!self.blocks.is_empty()).then(|| place_blocks(stream, &mut self.blocks)).transpose()?;
        let blocks = scratch.as_ref().map(|_| stream.write(&self.blocks)).transpose()?;
        let blocks = DevicePtr::from(&blocks);

        let of_blocks = ZstdBlockArgs { blocks, is_corrupt, block_count: self.blocks.len() as u32 };
        let warps = self.blocks.len().div_ceil(ZSTD_BLOCKS_PER_WARP);
        let of_frames = ZstdFrameArgs { frames: (&zstd).into(), blocks, is_corrupt };
        // SAFETY: by the caller's contract. Each block's streams lie within its frame, and `place_blocks` has given it
        // room for what it states. The kernels check everything else.
        unsafe {
            stream.launch(&COPY_FRAMES, self.stored.len(), &UnpackArgs { frames: (&stored).into(), is_corrupt })?;
            let args = UnpackArgs { frames: (&snappy).into(), is_corrupt };
            stream.launch(&UNPACK_SNAPPY_FRAMES, self.snappy.len(), &args)?;
            stream.launch(&DECODE_ZSTD_LITERALS, warps, &of_blocks)?;
            stream.launch(&DECODE_ZSTD_SEQUENCES, warps, &of_blocks)?;
            stream.launch(&UNPACK_ZSTD_FRAMES, self.zstd.len(), &of_frames)
        }
    }
}

/// A kernel lasts until its slowest block ends, so that one should start first.
fn write_largest_first(stream: &Stream, frames: &mut [PackedFrame]) -> DeviceResult<Option<DeviceBuffer>> {
    frames.sort_unstable_by_key(|frame| Reverse(frame.out_size));
    (!frames.is_empty()).then(|| stream.write(frames)).transpose()
}

/// Gives each block room for its sequences and its decoded literals, all in the buffer that it returns.
fn place_blocks(stream: &Stream, blocks: &mut [ZstdBlock]) -> DeviceResult<DeviceBuffer> {
    let sequence_words = |block: &ZstdBlock| block.sequence_count as usize + 1;
    let literal_words = |block: &ZstdBlock| match block.literal_stream_count {
        0 => 0,
        _ => (block.literal_count as usize).div_ceil(size_of::<u64>()),
    };
    let scratch = stream.allocate::<u64>(blocks.iter().map(|it| sequence_words(it) + literal_words(it)).sum())?;
    let mut used = 0;
    for block in blocks {
        block.sequences = scratch.element::<u64>(used);
        used += sequence_words(block);
        block.literals = match block.literal_stream_count {
            0 => block.frame.offset(block.literal_streams[0].start as usize),
            _ => scratch.element::<u64>(used),
        };
        used += literal_words(block);
    }
    Ok(scratch)
}
