// Cuts keys into ranges of about equal size, at splitters drawn from a sample.
//
// A splitter is a key together with its index, and keys compare with it in the same way. So all are
// distinct, and a key that fills the input spreads over many ranges, in the order of the input.
#pragma once

#include "bitonic_sort.cuh"

struct SplitArgs {
  const void* keys;
  Pairs sample;  // Keys and their indices. Sorted before `find_ranges`.
  u32* ranges;   // [count] Each key's range.
  u32* sizes;    // [range_count], zeroed.
  u32 count;
  u32 range_count;  // At most SAMPLE_MAX_RANGES.
  u32 samples;
};

template <typename Key>
DEVICE void draw_sample(const SplitArgs& args) {
  for_each_item(args.samples, [&](u32 sample) {
    const u32 index = sample_position(sample, args.samples, args.count);
    args.sample.store(sample, static_cast<const Key*>(args.keys)[index], index);
  });
}
KERNEL_FOR_KEYS(draw_sample, SplitArgs, MAP_THREADS)

template <typename Key>
struct Splitters {
  Indexed<Key> first_of[SAMPLE_MAX_RANGES];
  u32 sizes[SAMPLE_MAX_RANGES];
};

template <typename Key>
DEVICE void find_ranges(const SplitArgs& args) {
  BLOCK_SHARED(Splitters<Key>, splitters);
  for (u32 range = threadIdx.x; range < args.range_count; range += MAP_THREADS) {
    const u32 sample = u64(range) * args.samples / args.range_count;
    splitters.first_of[range] = {args.sample.keys_as<Key>()[sample], args.sample.values[sample]};
  }
  count_in_block(splitters.sizes, args.range_count, args.sizes, [&] {
    for_each_item_looping(args.count, [&](u32 index) {
      const Indexed<Key> key{static_cast<const Key*>(args.keys)[index], index};
      const u32 range =
          partition_point(1, args.range_count, [&](u32 at) { return !(key < splitters.first_of[at]); }) - 1;
      args.ranges[index] = range;
      atomicAdd(&splitters.sizes[range], 1u);
    });
  });
}
KERNEL_FOR_KEYS(find_ranges, SplitArgs, MAP_THREADS)
