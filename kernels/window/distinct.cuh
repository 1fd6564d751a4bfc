// Counts and sums of DISTINCT values.
//
// A slot counts in the frames that hold it, but not the last slot before it with the same value. Both ends of
// the frames ascend, so those are the frames of consecutive slots. The value is added at the first of them
// and taken away after the last, and a prefix sum gives every frame's total.
#pragma once

#include "rows.cuh"

struct DistinctArgs {
  const u32* order;
  const Segment* frames;
  BitIndex valid;
  const u32* ranks;   // Of all slots' values, ascending.
  const u32* slots;   // The slot of each of those. Equal ranks have ascending slots.
  const u64* values;  // By row. Null for a count.
  u64* changes;       // [rows + 1] Zeroed.
  u64* out;
  u32* out_validity;
  u32 rows;
};

// Integer additions commute, so the order of the atomics does not matter.
KERNEL(mark_distinct_values, DistinctArgs, MAP_THREADS) {
  for_each_item_rolled(args.rows, [&](u32 index) {
    const u32 slot = args.slots[index];
    if (ranks_within(args.valid, {slot, slot + 1}).length() == 0) return;
    const bool is_repeated = index > 0 && args.ranks[index - 1] == args.ranks[index];
    const u32 end = partition_point(0, args.rows, [&](u32 other) { return args.frames[other].begin <= slot; });
    const u32 begin = partition_point(0, end, [&](u32 other) {
      return args.frames[other].end <= slot || (is_repeated && args.frames[other].begin <= args.slots[index - 1]);
    });
    if (begin == end) return;
    const u64 value = args.values ? args.values[args.order[slot]] : 1;
    atomicAdd(&args.changes[begin], value);
    atomicAdd(&args.changes[end], 0 - value);
  });
}

// `changes` has been through an exclusive scan.
KERNEL(write_distinct_totals, DistinctArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 slot) {
    args.out[args.order[slot]] = args.changes[slot + 1];
    if (args.values && ranks_within(args.valid, args.frames[slot]).length() == 0) {
      set_null(args.out_validity, args.order[slot]);
    }
  });
}
