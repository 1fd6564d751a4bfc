// Counts and sums of DISTINCT values.
//
// A slot counts in the frames that hold it, but not the last slot before it with the same value. Both ends of
// the frames ascend, so those are the frames of consecutive slots. The value is added at the first of them
// and taken away after the last, and a prefix sum gives every frame's total. A sum is kept as the totals of its
// values' two halves, which cannot wrap in 2^31 rows.
#pragma once

#include "rows.cuh"

struct DistinctArgs {
  const u32* order;
  const Segment* frames;
  BitIndex valid;
  const u32* ranks;   // Of all slots' values, ascending.
  const u32* slots;   // The slot of each of those. Equal ranks have ascending slots.
  const u64* values;  // By row. Null for a count.
  u64* changes;       // [rows + 1] Zeroed. Of the count, or of the low halves.
  u64* high_changes;  // The same for the high halves.
  u64* out;
  u32* out_validity;
  u32* has_overflowed;  // Zeroed. It only rises.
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
    const auto add = [&](u64* changes, u64 amount) {
      atomicAdd(&changes[begin], amount);
      atomicAdd(&changes[end], 0 - amount);
    };
    if (!args.values) return add(args.changes, 1);
    const i64 value = args.values[args.order[slot]];
    add(args.changes, u32(value));
    add(args.high_changes, value >> 32);
  });
}

// The changes have been through an exclusive scan.
KERNEL(write_distinct_totals, DistinctArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 slot) {
    u64 total = args.changes[slot + 1];
    if (args.values) {
      const i64 high = i64(args.high_changes[slot + 1] + (total >> 32));
      if (high != int(high)) store_relaxed(args.has_overflowed, 1u);
      total = u64(high) << 32 | u32(total);
      if (ranks_within(args.valid, args.frames[slot]).length() == 0) set_null(args.out_validity, args.order[slot]);
    }
    args.out[args.order[slot]] = total;
  });
}
