//! The launch plan of `kernels/compress/snappy.cuh`.

use super::matches::{Frame, MatchRules, Matches, RawMatches};
use crate::algorithm::tuning::MAP_THREADS;
use crate::device::{DevicePtr, DeviceResult, Kernel, Stream};

/// Some decoders take no copy with a wider offset.
const RULES: MatchRules = MatchRules { max_offset: u16::MAX as u32, literal_bits: 8, repeated_match_bits: u32::MAX };
/// The tag of a literal whose length, less one, follows in four bytes.
const LONG_LITERAL: u8 = 63 << 2;

#[repr(C)]
struct SnappyArgs {
    matches: RawMatches,
    out: DevicePtr,
    out_size: DevicePtr,
    places: DevicePtr,
}

const WRITE_SNAPPY: Kernel<SnappyArgs> = Kernel::new(c"write_snappy", MAP_THREADS);

/// Each frame in Snappy's raw format.
///
/// # Safety
/// That of [`Matches::find`].
pub unsafe fn compress_snappy(stream: &Stream, data: DevicePtr, frames: &[Frame]) -> DeviceResult<Vec<Vec<u8>>> {
    // SAFETY: by the caller's contract.
    let matches = unsafe { Matches::find(stream, data, frames, RULES) }?;
    let blocks = matches.blocks.len();
    let (out, out_size) = (stream.allocate::<u8>(2 * matches.size)?, stream.filled::<u32>(1, 0)?);
    let places = stream.allocate::<[u32; 2]>(blocks)?;
    let args = SnappyArgs { matches: matches.raw, out: out.ptr(), out_size: out_size.ptr(), places: places.ptr() };
    // SAFETY: the output has the size that the kernel asks for, and there is a place for each block.
    unsafe { stream.launch(&WRITE_SNAPPY, blocks, &args) }?;

    let places: Vec<[u32; 2]> = stream.read_many(places.ptr(), blocks)?;
    let written = stream.read_pinned(out.ptr(), places.iter().map(|[_, end]| *end as usize).max().unwrap_or(0))?;
    let mut elements = places.iter().map(|&[start, end]| &written[start as usize..end as usize]);
    let assemble = |frame: &Frame| {
        let blocks: Vec<_> = elements.by_ref().take(frame.block_count()).collect();
        let mut out = head_of(frame);
        out.reserve_exact(blocks.iter().map(|block| block.len()).sum());
        blocks.into_iter().for_each(|block| out.extend(block));
        out
    };
    Ok(frames.iter().map(assemble).collect())
}

/// The size as a varint, and the prefix as a literal.
fn head_of(frame: &Frame) -> Vec<u8> {
    let (mut head, mut size) = (Vec::new(), frame.size());
    while size >= 0x80 {
        head.push(size as u8 | 0x80);
        size >>= 7;
    }
    head.push(size as u8);
    if let Some(length) = frame.prefix.len().checked_sub(1) {
        head.push(LONG_LITERAL);
        head.extend((length as u32).to_le_bytes());
        head.extend(&frame.prefix);
    }
    head
}
