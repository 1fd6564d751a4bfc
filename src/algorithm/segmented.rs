//! Sorts many segments, each by the algorithm that suits its length (`kernels/segmented_sort.cuh`).

use bytemuck::{Pod, Zeroable};

use super::bitonic::SizeClass;
use super::pairs::KeyedKernel;
use super::radix::{TiledSegments, radix_sort_segments};
use super::tuning::{MAP_THREADS, SIZE_CLASSES};
use super::{BITONIC_MAX_KEYS, Pairs, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

type Segment = [u32; 2];
type TiledSegment = [u32; 3];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SegmentCounts {
    /// Segments in the high half, and their tiles in the low half.
    tiled: u64,
    in_class: [u32; SIZE_CLASSES],
    bad_offsets: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RawLists {
    classes: [DevicePtr; SIZE_CLASSES],
    tiled: DevicePtr,
    counts: DevicePtr,
}

#[repr(C)]
struct ClassifyArgs {
    lists: RawLists,
    offsets: DevicePtr,
    segments: u32,
    keys: u32,
}

const CHECK_OFFSETS: Kernel<ClassifyArgs> = Kernel::new(c"check_offsets", MAP_THREADS);
const CLASSIFY: KeyedKernel<ClassifyArgs> =
    KeyedKernel::new(c"classify_segments_32", c"classify_segments_64", MAP_THREADS);

/// Lists that a kernel fills with segments, by length.
pub(super) struct SegmentLists {
    pub raw: RawLists,
    _memory: [DeviceBuffer; 3],
}

impl SegmentLists {
    /// For at most `segments` disjoint segments of `keys` keys, none shorter than `shortest`.
    pub fn new(stream: &Stream, keys: usize, segments: usize, shortest: usize) -> DeviceResult<Self> {
        let (mut starts, mut room, mut least) = ([0; SIZE_CLASSES], 0, shortest);
        for (class, start) in starts.iter_mut().enumerate() {
            *start = room;
            let most = SizeClass(class as u32).max_keys();
            if least <= most {
                room += segments.min(keys / least);
                least = most + 1;
            }
        }
        let classes = stream.allocate::<Segment>(room)?;
        let tiled = stream.allocate::<TiledSegment>(segments.min(keys / BITONIC_MAX_KEYS))?;
        let counts = stream.filled::<SegmentCounts>(1, 0)?;
        let raw = RawLists {
            classes: starts.map(|start| classes.element::<Segment>(start)),
            tiled: tiled.ptr(),
            counts: counts.ptr(),
        };
        Ok(Self { raw, _memory: [classes, tiled, counts] })
    }

    /// Waits for the lists, and sorts each segment in its place. Its keys differ only in their `low_bits`.
    ///
    /// Returns false, and sorts nothing, if the offsets were bad.
    pub fn sort(self, stream: &Stream, pairs: &mut Pairs, spare: Option<Pairs>, low_bits: u32) -> DeviceResult<bool> {
        let counts: SegmentCounts = stream.read(self.raw.counts)?;
        for class in 0..SIZE_CLASSES {
            let (list, count) = (self.raw.classes[class], counts.in_class[class] as usize);
            // SAFETY: the kernel that filled the list counted its segments, and chose the class by their length.
            unsafe { SizeClass(class as u32).sort_listed(stream, pairs, list, count) }?;
        }
        if counts.tiled > 0 {
            let mut spare = spare.map_or_else(|| pairs.spare(stream), Ok)?;
            let segments = TiledSegments {
                list: self.raw.tiled,
                count: (counts.tiled >> 32) as usize,
                tiles: counts.tiled as u32 as usize,
            };
            radix_sort_segments(stream, pairs, &mut spare, segments, low_bits)?;
        }
        Ok(counts.bad_offsets == 0)
    }
}

/// Sorts, in place, the pairs between each two of `segments + 1` u32 offsets. `pairs` is not numbered.
///
/// Returns false, and sorts nothing, unless the offsets ascend and stay within the pairs.
///
/// # Safety
/// `offsets` has `segments + 1` values.
pub unsafe fn sort_segments(
    stream: &Stream,
    pairs: &mut Pairs,
    offsets: DevicePtr,
    segments: usize,
) -> DeviceResult<bool> {
    let lists = SegmentLists::new(stream, pairs.count, segments, 2)?;
    let args = ClassifyArgs { lists: lists.raw, offsets, segments: segments as u32, keys: pairs.count as u32 };
    // SAFETY: by the caller's contract.
    unsafe { stream.launch(&CHECK_OFFSETS, map_blocks(segments + 1), &args) }?;
    // SAFETY: the lists have room for these segments, and the kernel lists none if the check failed.
    unsafe { stream.launch(CLASSIFY.of(pairs), map_blocks(segments), &args) }?;
    lists.sort(stream, pairs, None, pairs.bits)
}
