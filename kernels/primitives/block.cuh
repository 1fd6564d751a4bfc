// Collectives of one block, and the ways in which a grid walks its input.
#pragma once

#include "../tuning.cuh"
#include "warp.cuh"

template <typename T>
struct Prefix {
  T before;  // Sum over the threads with a lower index.
  T total;   // Sum over the block.
};

// Lives in shared memory. A second use needs a barrier after the first.
template <typename T, u32 THREADS>
struct BlockScan {
  T warp_totals[THREADS / WARP_LANES];

  DEVICE Prefix<T> sum(T value) {
    const T inclusive = warp_inclusive_sum(value);
    if (lane_index() == WARP_LANES - 1) warp_totals[warp_index()] = inclusive;
    __syncthreads();

    Prefix<T> prefix{inclusive - value, 0};
#pragma unroll
    for (u32 warp = 0; warp < THREADS / WARP_LANES; ++warp) {
      if (warp < warp_index()) prefix.before += warp_totals[warp];
      prefix.total += warp_totals[warp];
    }
    return prefix;
  }
};

constexpr u32 MAP_TILE = MAP_THREADS * MAP_ITEMS;

// Visits this thread's items of one tile in ascending order; neighbouring threads get neighbouring items.
template <typename Index, typename Visit>
DEVICE void for_each_in_tile(u32 tile, Index count, Visit visit) {
#pragma unroll
  for (u32 item = 0; item < MAP_ITEMS; ++item) {
    const Index index = Index(tile) * MAP_TILE + item * MAP_THREADS + threadIdx.x;
    if (index < count) visit(index);
  }
}

// For a grid of one block a tile.
template <typename Index, typename Visit>
DEVICE void for_each_item(Index count, Visit visit) {
  for_each_in_tile(blockIdx.x, count, visit);
}

// The same for a long body, which would take four times the code and gain nothing if it were unrolled.
template <typename Visit>
DEVICE void for_each_item_rolled(u32 count, Visit visit) {
  const u32 end = min((blockIdx.x + 1) * MAP_TILE, count);
#pragma unroll 1
  for (u32 index = blockIdx.x * MAP_TILE + threadIdx.x; index < end; index += MAP_THREADS) visit(index);
}

// For a grid of any size.
template <typename Visit>
DEVICE void for_each_item_looping(u32 count, Visit visit) {
  for (u32 tile = blockIdx.x; tile * MAP_TILE < count; tile += gridDim.x) {
    for_each_in_tile(tile, count, visit);
  }
}

// Runs `count`, which adds to `bins` counters in shared memory, and adds those to `totals`.
template <typename Count>
DEVICE void count_in_block(u32* counters, u32 bins, u32* totals, Count count) {
  for (u32 bin = threadIdx.x; bin < bins; bin += MAP_THREADS) counters[bin] = 0;
  __syncthreads();
  count();
  __syncthreads();
  for (u32 bin = threadIdx.x; bin < bins; bin += MAP_THREADS) {
    if (counters[bin] > 0) atomicAdd(&totals[bin], counters[bin]);
  }
}

// The first index in [low, high) that is not `before`, where all that are come first.
template <typename Before>
DEVICE u32 partition_point(u32 low, u32 high, Before before) {
  while (low < high) {
    const u32 middle = low + (high - low) / 2;
    if (before(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}
