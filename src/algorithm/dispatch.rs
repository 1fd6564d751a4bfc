//! Picks a sort from the number of keys, their width and their distribution.
//!
//! Split and concurrent selection and the sample sort are slower on input that fits the device, so they run only when named.

use super::bitonic::SizeClass;
use super::hybrid::{fewest_top_digits, hybrid_sort, sampled_top_digits};
use super::merge::{merge_sort, split_and_select};
use super::radix::{digits_in, radix_sorted};
use super::sample::sample_sort;
use super::tuning::{HYBRID_MIN_KEYS, MERGE_SORT_MAX_KEYS};
use super::{BITONIC_MAX_KEYS, Pairs};
use crate::device::{DeviceResult, Stream};

/// A way to sort pairs on the device. All are stable, and all give the same result.
///
/// [`sort_pairs`](crate::on_device::sort_pairs) has an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// The fastest for the number of keys, their width and a sample of them.
    #[default]
    Auto,
    /// A sorting network in one thread, warp or block. It takes at most 4,096 keys.
    Bitonic,
    /// LSD radix sort, in one sweep a digit.
    Radix,
    /// Radix passes over the top digits, then buckets that are finished on chip.
    Hybrid,
    /// A bitonic sort in each warp, then merges by rank.
    Merge,
    /// Split and concurrent selection: 16 pieces are radix-sorted, then each key is placed by its rank.
    SplitSelect,
    /// Sampled splitters cut the keys into ranges, which are sorted apart.
    Sample,
}

/// Sorts by key, keeping the order of equal keys. The result may be in the buffers of `pairs`.
///
/// Numbered pairs cannot go to [`Algorithm::SplitSelect`] or [`Algorithm::Sample`].
pub fn sort(stream: &Stream, mut pairs: Pairs, algorithm: Algorithm) -> DeviceResult<Pairs> {
    let digits = digits_in(pairs.bits);
    match algorithm {
        _ if pairs.count == 0 => Ok(pairs),
        Algorithm::Auto if pairs.count <= BITONIC_MAX_KEYS => sort(stream, pairs, Algorithm::Bitonic),
        // No other sort beats the four radix passes of a 32-bit key.
        Algorithm::Auto if pairs.bits <= u32::BITS => sort(stream, pairs, Algorithm::Radix),
        Algorithm::Auto if pairs.count <= MERGE_SORT_MAX_KEYS => merge_sort(stream, pairs),
        Algorithm::Auto if pairs.count < HYBRID_MIN_KEYS => sort(stream, pairs, Algorithm::Radix),
        // Finishing the buckets costs about one pass, so the hybrid must spare two.
        Algorithm::Auto => match sampled_top_digits(stream, &pairs, digits - 2)? {
            Some(top_digits) => hybrid_sort(stream, pairs, top_digits),
            None => sort(stream, pairs, Algorithm::Radix),
        },
        Algorithm::Bitonic => SizeClass::holding(pairs.count).sort_stretches(stream, &mut pairs).map(|()| pairs),
        Algorithm::Radix => radix_sorted(stream, pairs),
        Algorithm::Hybrid => {
            let top_digits = sampled_top_digits(stream, &pairs, digits - 1)?.unwrap_or(fewest_top_digits(pairs.count));
            hybrid_sort(stream, pairs, top_digits)
        }
        Algorithm::Merge => merge_sort(stream, pairs),
        Algorithm::SplitSelect => split_and_select(stream, pairs),
        Algorithm::Sample => sample_sort(stream, pairs, |stream, sample| sort(stream, sample, Algorithm::Auto)),
    }
}
