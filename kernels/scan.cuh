// Exclusive prefix sum of u64 values, in place: sum the tiles, scan the sums, then scan the tiles.
#pragma once

#include "primitives/block.cuh"

constexpr u32 SCAN_TILE = SCAN_THREADS * SCAN_ITEMS;
using TileScan = BlockScan<u64, SCAN_THREADS>;

DEVICE u32 first_scan_item() { return blockIdx.x * SCAN_TILE + threadIdx.x * SCAN_ITEMS; }

// Writes the sum of this block's tile to `tile_sums`.
template <typename ValueAt>
DEVICE void sum_tile(TileScan& scan, u32 count, u64* tile_sums, ValueAt value_at) {
  u64 sum = 0;
#pragma unroll
  for (u32 item = 0; item < SCAN_ITEMS; ++item) {
    const u32 index = first_scan_item() + item;
    if (index < count) sum += value_at(index);
  }
  const u64 total = scan.sum(sum).total;
  if (threadIdx.x == 0) tile_sums[blockIdx.x] = total;
}

// Calls `emit(index, value, sum of the values before it)` for each item of this block's tile.
template <typename ValueAt, typename Emit>
DEVICE void scan_tile(TileScan& scan, u32 count, u64 tile_offset, ValueAt value_at, Emit emit) {
  u64 values[SCAN_ITEMS];
  u64 sum = 0;
#pragma unroll
  for (u32 item = 0; item < SCAN_ITEMS; ++item) {
    const u32 index = first_scan_item() + item;
    values[item] = index < count ? value_at(index) : 0;
    sum += values[item];
  }
  u64 before = tile_offset + scan.sum(sum).before;
#pragma unroll
  for (u32 item = 0; item < SCAN_ITEMS; ++item) {
    const u32 index = first_scan_item() + item;
    if (index < count) emit(index, values[item], before);
    before += values[item];
  }
}

struct ScanArgs {
  u64* values;
  u64* tile_sums;  // Null when there is only one tile.
  u32 count;
};

KERNEL(sum_tiles, ScanArgs, SCAN_THREADS) {
  BLOCK_SHARED(TileScan, scan);
  sum_tile(scan, args.count, args.tile_sums, [&](u32 index) { return args.values[index]; });
}

KERNEL(scan_tiles, ScanArgs, SCAN_THREADS) {
  BLOCK_SHARED(TileScan, scan);
  scan_tile(
      scan, args.count, args.tile_sums ? args.tile_sums[blockIdx.x] : 0, [&](u32 index) { return args.values[index]; },
      [&](u32 index, u64, u64 before) { args.values[index] = before; });
}
