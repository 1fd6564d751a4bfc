//! The hybrid radix-bitonic sort (`kernels/hybrid_sort.cuh`).
//!
//! Radix passes over only the top digits leave buckets that fit on chip, where they are finished.
//! A bucket that is still long gets radix passes of its own, so skew costs no more than a plain
//! radix sort and one copy. One that holds a single key, however many times, needs none.

use super::Pairs;
use super::pairs::{KeyedKernel, RawPairs};
use super::radix::{digits_in, radix_sort};
use super::segmented::{RawLists, SegmentLists};
use super::tuning::{BUCKET_ITEMS, COLLISION_PARTNERS, HYBRID_BUCKET_KEYS, MAP_THREADS, RADIX_BITS};
use crate::device::{DevicePtr, DeviceResult, Stream};

const MAX_DIGITS: usize = 64 / RADIX_BITS;
const SHORT_BUCKET: usize = 32;
pub(super) const BUCKET_TILE: usize = MAP_THREADS * BUCKET_ITEMS - 2 * SHORT_BUCKET;

#[repr(C)]
struct CollisionArgs {
    keys: DevicePtr,
    collisions: DevicePtr,
    count: u32,
    samples: u32,
    bits: u32,
}

#[repr(C)]
struct BucketArgs {
    input: RawPairs,
    out: RawPairs,
    long_buckets: RawLists,
    listed: DevicePtr,
    count: u32,
    low_bits: u32,
}

const COUNT_COLLISIONS: KeyedKernel<CollisionArgs> =
    KeyedKernel::new(c"count_collisions_32", c"count_collisions_64", MAP_THREADS);
const FINISH_BUCKETS: KeyedKernel<BucketArgs> =
    KeyedKernel::new(c"finish_buckets_32", c"finish_buckets_64", MAP_THREADS);

/// How many top digits leave short buckets if the keys are spread evenly. No other keys need fewer.
pub(super) fn fewest_top_digits(count: usize) -> usize {
    (1..MAX_DIGITS).find(|digits| count >> (digits * RADIX_BITS) <= HYBRID_BUCKET_KEYS).unwrap_or(MAX_DIGITS)
}

/// How many top digits leave buckets that are short or of one key, judged by a sample. `None` if that is over `most`.
pub(super) fn sampled_top_digits(stream: &Stream, pairs: &Pairs, most: usize) -> DeviceResult<Option<usize>> {
    let mut candidates = fewest_top_digits(pairs.count)..=most;
    if candidates.is_empty() || pairs.count < MAP_THREADS {
        return Ok(None);
    }
    // With this many samples, buckets of a given size make about as many collisions in an input of any size.
    let samples = (2 * pairs.count.isqrt()).next_multiple_of(MAP_THREADS);
    let collisions = stream.filled::<u32>(MAX_DIGITS, 0)?;
    let args = CollisionArgs {
        keys: pairs.keys.ptr(),
        collisions: collisions.ptr(),
        count: pairs.count as u32,
        samples: samples as u32,
        bits: pairs.bits,
    };
    // SAFETY: the samples are keys of `pairs`, and there is a counter for each digit.
    unsafe {
        stream.launch(COUNT_COLLISIONS.of(pairs), samples / MAP_THREADS * (samples / COLLISION_PARTNERS), &args)
    }?;
    let collisions: [u32; MAX_DIGITS] = stream.read(collisions.ptr())?;
    let are_few = |collisions: u32| collisions as usize * pairs.count / (samples * samples / 2) <= HYBRID_BUCKET_KEYS;
    let short = candidates.find(|&digits| are_few(collisions[digits - 1]));

    // A single stray key would cost a heavy key's bucket all passes. One more digit makes that rare.
    let equal_pairs = collisions[MAX_DIGITS - 1];
    let heavy_keys_apart = (2..=most).find(|&digits| are_few(collisions[digits - 2].wrapping_sub(equal_pairs)));
    Ok(short.or(heavy_keys_apart))
}

pub(super) fn hybrid_sort(stream: &Stream, mut pairs: Pairs, top_digits: usize) -> DeviceResult<Pairs> {
    let mut spare = pairs.spare(stream)?;
    let low_bits = pairs.bits.saturating_sub((top_digits * RADIX_BITS) as u32);
    radix_sort(stream, &mut pairs, &mut spare, low_bits)?;
    if top_digits >= digits_in(pairs.bits) { Ok(pairs) } else { finish(stream, pairs, spare, low_bits) }
}

/// Sorts pairs that are in order of all but their `low_bits` already.
pub(super) fn sort_buckets(stream: &Stream, pairs: Pairs, low_bits: u32) -> DeviceResult<Pairs> {
    let spare = pairs.spare(stream)?;
    finish(stream, pairs, spare, low_bits)
}

fn finish(stream: &Stream, mut pairs: Pairs, mut spare: Pairs, low_bits: u32) -> DeviceResult<Pairs> {
    let long = SegmentLists::new(stream, pairs.count, usize::MAX, SHORT_BUCKET + 1)?;
    let listed = stream.filled::<u32>(pairs.count.div_ceil(SHORT_BUCKET * 32), 0)?;
    let (input, out) = pairs.moving_to(&mut spare);
    let args =
        BucketArgs { input, out, long_buckets: long.raw, listed: listed.ptr(), count: pairs.count as u32, low_bits };
    // SAFETY: both buffers have `count` pairs, and the lists and `listed` have room for every bucket that is not short.
    unsafe { stream.launch(FINISH_BUCKETS.of(&pairs), pairs.count.div_ceil(BUCKET_TILE), &args) }?;
    long.sort(stream, &mut pairs, Some(spare), low_bits)?;
    Ok(pairs)
}
