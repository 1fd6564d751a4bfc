// Notices keys that are in order already, for less than one pass of a sort.
#pragma once

#include "primitives/pairs.cuh"

struct NumberInOrderArgs {
  Pairs pairs;
  u32* has_descent;  // Zeroed.
  u32 count;
};

// Writes 0, 1, 2, ... as the values, unless some key is less than the one before it.
//
// `has_descent` only rises, and then the values are not used. So a thread may stop whenever it sees
// it set, and a stale read costs only time.
template <typename Key>
DEVICE void number_in_order(const NumberInOrderArgs& args) {
  const Key* keys = args.pairs.keys_as<Key>();
  for (u32 tile = blockIdx.x; tile * MAP_TILE < args.count && !load_relaxed(args.has_descent); tile += gridDim.x) {
    bool descends = false;
    for_each_in_tile(tile, args.count, [&](u32 index) {
      descends |= index > 0 && keys[index] < keys[index - 1];
      args.pairs.values[index] = index;
    });
    if (descends) store_relaxed(args.has_descent, 1u);
  }
}

KERNEL_FOR_KEYS(number_in_order, NumberInOrderArgs, MAP_THREADS)
