//! Every algorithm against the standard library's stable sort of the input.

use rand::prelude::*;

use super::hybrid::{BUCKET_TILE, hybrid_sort, sampled_top_digits, sort_buckets};
use super::presorted::number_if_in_order;
use super::radix::radix_sorted;
use super::sample::split_into_ranges;
use super::testing::stream;
use super::tuning::{HYBRID_MIN_KEYS, MERGE_SORT_MAX_KEYS};
use super::*;
use crate::device::Stream;

#[derive(Clone, Copy, Debug)]
enum Distribution {
    Uniform,
    LowEntropy,
    /// Half are one key, and the rest agree with it in a random number of top bits.
    Skewed,
    FewDistinct,
    /// The largest key is also what the networks and the tiles are padded with.
    AllLargest,
    Reversed,
}
use self::Distribution::*;

const DISTRIBUTIONS: [Distribution; 6] = [Uniform, LowEntropy, Skewed, FewDistinct, AllLargest, Reversed];

fn keys(distribution: Distribution, count: usize, bits: u32) -> Vec<u64> {
    let random = &mut StdRng::seed_from_u64(count as u64);
    let few: [u64; 5] = random.random();
    let key = |index: usize| match distribution {
        Uniform => random.random(),
        LowEntropy => random.random::<u64>() & random.random::<u64>() & random.random::<u64>(),
        Skewed => few[0] ^ random.random::<u64>().unbounded_shr(random.random_range(0..128)),
        FewDistinct => *few.choose(random).unwrap(),
        AllLargest => u64::MAX,
        Reversed => u64::MAX / count as u64 * (count - index) as u64,
    };
    (0..count).map(key).map(|key| key >> (64 - bits)).collect()
}

/// The values descend, so that a sort which breaks ties by value is not taken for a stable one.
fn with_values(keys: &[u64]) -> Vec<(u64, u32)> {
    keys.iter().zip(0..).map(|(&key, index)| (key, u32::MAX - index)).collect()
}

fn upload(stream: &Stream, pairs: &[(u64, u32)], bits: u32) -> Pairs {
    let (keys, values): (Vec<u64>, Vec<u32>) = pairs.iter().copied().unzip();
    let keys = match bits {
        ..=32 => stream.write(&keys.iter().map(|&key| key as u32).collect::<Vec<_>>()),
        _ => stream.write(&keys),
    };
    Pairs { keys: keys.unwrap(), values: stream.write(&values).unwrap(), numbered: false, count: pairs.len(), bits }
}

fn download(stream: &Stream, pairs: &Pairs) -> Vec<(u64, u32)> {
    let keys: Vec<u64> = match pairs.key_bytes() {
        4 => stream.read_many::<u32>(pairs.keys.ptr(), pairs.count).unwrap().into_iter().map(u64::from).collect(),
        _ => stream.read_many(pairs.keys.ptr(), pairs.count).unwrap(),
    };
    keys.into_iter().zip(stream.read_many(pairs.values.ptr(), pairs.count).unwrap()).collect()
}

fn sorted(mut pairs: Vec<(u64, u32)>) -> Vec<(u64, u32)> {
    pairs.sort_by_key(|&(key, _)| key);
    pairs
}

#[track_caller]
fn assert_same(actual: Vec<(u64, u32)>, expected: Vec<(u64, u32)>, case: impl std::fmt::Debug) {
    let difference = actual.iter().zip(&expected).enumerate().find(|(_, (a, b))| a != b);
    assert_eq!((actual.len(), difference), (expected.len(), None), "{case:?}");
}

fn check(algorithm: Algorithm, distributions: &[Distribution], counts: &[usize], widths: &[u32]) {
    let stream = stream();
    for &distribution in distributions {
        for (&count, &bits) in counts.iter().flat_map(|count| widths.iter().map(move |bits| (count, bits))) {
            let input = with_values(&keys(distribution, count, bits));
            let output = sort(&stream, upload(&stream, &input, bits), algorithm).unwrap();
            assert_same(download(&stream, &output), sorted(input), (algorithm, distribution, count, bits));
        }
    }
}

#[test]
fn bitonic_sorts_any_length_in_a_thread_a_warp_or_a_block() {
    let borders = (4..=12).flat_map(|log| [(1 << log) - 1, 1 << log, (1 << log) * 3 / 4 + 1]);
    check(
        Algorithm::Bitonic,
        &DISTRIBUTIONS,
        &[0, 1, 2, 3, 17].into_iter().chain(borders).collect::<Vec<_>>(),
        &[32, 64],
    );
}

#[test]
fn one_descent_anywhere_shows_that_keys_are_not_in_order() {
    let (stream, count) = (stream(), 5000);
    for bits in [32, 64] {
        let in_order: Vec<(u64, u32)> =
            (0..count).map(|index| (u64::from(1 + index / 3) << (bits - 12), index)).collect();
        for descent in [None, Some(1), Some(256), Some(1024), Some(count as usize - 1)] {
            let mut keys: Vec<u64> = in_order.iter().map(|&(key, _)| key).collect();
            descent.into_iter().for_each(|index| keys[index] = keys[index - 1] - 1);
            let mut pairs = Pairs { numbered: true, ..upload(&stream, &with_values(&keys), bits) };
            assert_eq!(number_if_in_order(&stream, &mut pairs).unwrap(), descent.is_none());
            assert_eq!(pairs.numbered, descent.is_some());
            assert!(pairs.numbered || download(&stream, &pairs) == in_order);
        }
    }
}

#[test]
fn every_other_algorithm_on_every_distribution() {
    use Algorithm::*;
    for algorithm in [Auto, Radix, Hybrid, Merge, SplitSelect, Sample] {
        check(algorithm, &DISTRIBUTIONS, &[1, 700, 12_345], &[32, 64]);
        check(algorithm, &[Uniform], &[0, 2, 33, 5000], &[1, 9, 33, 46]);
    }
}

#[test]
fn pieces_and_ranges_beyond_one_block() {
    check(Algorithm::SplitSelect, &[Skewed], &[17 * BITONIC_MAX_KEYS], &[24, 40]);
    check(Algorithm::Sample, &[Skewed], &[1_100_000], &[7]);
}

#[test]
fn the_dispatcher_at_its_thresholds() {
    check(Algorithm::Auto, &[Uniform], &[BITONIC_MAX_KEYS + 1, MERGE_SORT_MAX_KEYS + 1, HYBRID_MIN_KEYS], &[40]);
}

#[test]
fn the_sample_tells_how_many_digits_make_short_buckets() {
    let stream = stream();
    let top_digits =
        |keys: Vec<u64>| sampled_top_digits(&stream, &upload(&stream, &with_values(&keys), 64), 6).unwrap();
    assert_eq!(top_digits(keys(Uniform, 300_000, 64)), Some(2));
    assert_eq!(top_digits(keys(Uniform, 300_000, 40)), Some(5));
    assert_eq!(top_digits(keys(FewDistinct, 300_000, 64)), Some(2));
    let half_heavy = keys(Uniform, 300_000, 64).into_iter().map(|key| if key % 2 == 0 { key } else { 1 << 60 });
    assert_eq!(top_digits(half_heavy.collect()), Some(3));
    assert_eq!(top_digits(keys(Uniform, 300_000, 4)), None);
}

#[test]
fn a_long_bucket_is_sorted_wherever_its_few_stray_keys_are() {
    let (stream, tile) = (stream(), BUCKET_TILE);
    let lengths = [33, 40, 3 * tile - 73, 33, 2 * tile + 9, 64];
    let heavy: Vec<u64> = (1..).zip(lengths).flat_map(|(top, length)| vec![top << 40 | 1; length]).collect();
    let borders = [1, 32, 34, 72, 74, tile, 2 * tile, 3 * tile, 3 * tile + 33, 4 * tile, heavy.len() - 2];
    let single = borders.iter().flat_map(|&border| [border - 1, border, border + 1]).map(|stray| vec![stray]);
    for strays in single.chain([vec![], borders.to_vec(), (0..heavy.len()).step_by(50).collect()]) {
        let mut keys = heavy.clone();
        strays.iter().for_each(|&stray| keys[stray] -= 1);
        let input = with_values(&keys);
        let output = sort_buckets(&stream, upload(&stream, &input, 64), 8).unwrap();
        assert_same(download(&stream, &output), sorted(input), strays);
    }
}

#[test]
fn the_hybrid_finishes_buckets_that_are_far_longer_than_it_expected() {
    let stream = stream();
    for (bits, top_digits) in [(64, 1), (64, 2), (29, 1)] {
        let input = with_values(&keys(Skewed, 30_000, bits));
        let output = hybrid_sort(&stream, upload(&stream, &input, bits), top_digits).unwrap();
        assert_same(download(&stream, &output), sorted(input), (bits, top_digits));
    }
}

/// Lengths on both sides of every class's border, in random order, so that they also straddle tiles.
fn segment_offsets() -> Vec<u32> {
    let mut lengths: Vec<u32> = (0..=12).flat_map(|log| [(1 << log) - 1, 1 << log, (1 << log) + 1]).collect();
    lengths.extend((0..1500).map(|index| index % 37).chain([12_000, 23_000]));
    lengths.shuffle(&mut StdRng::seed_from_u64(0));
    let mut offsets = vec![0];
    for length in lengths {
        offsets.push(offsets[offsets.len() - 1] + length);
    }
    offsets
}

fn sort_each(pairs: &mut [(u64, u32)], offsets: &[u32]) {
    offsets.windows(2).for_each(|ends| pairs[ends[0] as usize..ends[1] as usize].sort_by_key(|&(key, _)| key));
}

#[test]
fn segments_of_every_size_class() {
    let stream = stream();
    // The first and the last pairs are in no segment.
    let offsets: Vec<u32> = segment_offsets().iter().map(|offset| offset + 5).collect();
    for (distribution, bits) in [(Uniform, 32), (FewDistinct, 64), (LowEntropy, 20)] {
        let mut expected = with_values(&keys(distribution, offsets[offsets.len() - 1] as usize + 5, bits));
        let (mut pairs, on_device) = (upload(&stream, &expected, bits), stream.write(&offsets).unwrap());
        // SAFETY: there is one offset more than there are segments.
        assert!(unsafe { sort_segments(&stream, &mut pairs, on_device.ptr(), offsets.len() - 1) }.unwrap());
        sort_each(&mut expected, &offsets);
        assert_same(download(&stream, &pairs), expected, (distribution, bits));
    }
}

#[test]
fn buckets_of_every_size_class() {
    let (stream, offsets) = (stream(), segment_offsets());
    for (bits, low_bits) in [(32, 3), (64, 50)] {
        let low = keys(Uniform, offsets[offsets.len() - 1] as usize, low_bits);
        let bucket = |index: usize| offsets.partition_point(|&offset| offset as usize <= index) as u64;
        let input = with_values(
            &low.iter().enumerate().map(|(index, low)| bucket(index) << low_bits | low).collect::<Vec<_>>(),
        );
        let output = sort_buckets(&stream, upload(&stream, &input, bits), low_bits).unwrap();
        assert_same(download(&stream, &output), sorted(input), bits);
    }
}

/// With few distinct keys, equal ones are in all runs and on both sides of every tile's border.
#[test]
fn merges_give_equal_keys_places_of_their_own() {
    let stream = stream();
    let many = (0..=100).map(|run| run * run / 2).collect();
    for offsets in [vec![0, 2500, 5000], vec![0, 1, 5000], vec![0, 0, 1024, 1024, 2047, 4999, 5000, 5000], many] {
        for (distribution, bits) in [(FewDistinct, 32), (AllLargest, 64), (Uniform, 64), (Reversed, 32)] {
            let mut input = with_values(&keys(distribution, 5000, bits));
            sort_each(&mut input, &offsets);
            let output = merge_runs(&stream, upload(&stream, &input, bits), offsets.clone()).unwrap();
            assert_same(download(&stream, &output), sorted(input), (distribution, offsets.len()));
        }
    }
}

#[test]
fn splitters_stay_balanced_when_one_key_fills_the_input() {
    let (stream, count, ranges) = (stream(), 40_000, 16);
    for distribution in [Skewed, AllLargest, FewDistinct, Reversed] {
        let input = with_values(&keys(distribution, count, 64));
        let (grouped, offsets) =
            split_into_ranges(&stream, &upload(&stream, &input, 64), ranges, radix_sorted).unwrap();
        let largest = offsets.windows(2).map(|ends| (ends[1] - ends[0]) as usize).max().unwrap();
        assert!(largest < count / ranges * 3 / 2, "{distribution:?}: {offsets:?}");
        let mut grouped = download(&stream, &grouped);
        sort_each(&mut grouped, &offsets);
        assert_same(grouped, sorted(input), distribution);
    }
}
