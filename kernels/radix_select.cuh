// Radix select: finds a word that at least a given number of words do not exceed, one digit a pass
// from the top, and then keeps those words in their order.
#pragma once

#include "ties.cuh"

constexpr u32 SELECT_BINS = 1u << SELECT_BITS;

struct SelectArgs {
  Words in;
  Words out;
  u32* histogram;  // [SELECT_BINS], zeroed.
  u64* tile_sums;
  u64 low;  // The words that are still in question, both ends included.
  u64 high;
  u32 shift;  // Of the digit to count.
  u32 count;
};

struct SelectCounts {
  u32 bins[SELECT_BINS];
};

KERNEL(select_histogram, SelectArgs, MAP_THREADS) {
  BLOCK_SHARED(SelectCounts, counts);
  count_in_block(counts.bins, SELECT_BINS, args.histogram, [&] {
    for_each_item_looping(args.count, [&](u32 index) {
      const u64 word = args.in.load(index);
      if (word >= args.low && word <= args.high) atomicAdd(&counts.bins[(word - args.low) >> args.shift], 1u);
    });
  });
}

KERNEL(count_selected, SelectArgs, SCAN_THREADS) {
  BLOCK_SHARED(TileScan, scan);
  sum_tile(scan, args.count, args.tile_sums, [&](u32 index) { return args.in.load(index) <= args.high; });
}

KERNEL(keep_selected, SelectArgs, SCAN_THREADS) {
  BLOCK_SHARED(TileScan, scan);
  scan_tile(
      scan, args.count, args.tile_sums[blockIdx.x], [&](u32 index) { return args.in.load(index) <= args.high; },
      [&](u32 index, u64 selected, u64 before) {
        if (selected) args.out.store(u32(before), 0, args.in.load(index), index);
      });
}
