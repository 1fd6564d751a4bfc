// Finds the matches of an as-of join.
//
// The table has the right side's rows, and then the left side's. Its order is by keys and time, and keeps ties.
// The candidates are the slots of the right rows that have a time. The row after the table's last stands for "none".
#pragma once

#include "window/rows.cuh"

struct AsOfArgs {
  const u32* order;
  BitIndex groups;
  BitIndex peers;  // The slots that start a run of equal times.
  BitIndex candidates;
  const void* times;
  const u32* validity;
  const void* tolerance;  // The greatest distance, or null.
  u32* out;
  u32 rows;
  u32 right_rows;
  u32 looks_back;
  u32 looks_ahead;
  u32 allows_exact_matches;
};

KERNEL(mark_as_of_candidates, AsOfArgs, MAP_THREADS) {
  write_bitmap_tile(blockIdx.x, args.rows, args.out, [&](u32 slot) {
    const u32 row = args.order[slot];
    return row < args.right_rows && is_valid(args.validity, row);
  });
}

// These follow `TimeType::distance`. That of two 64-bit integers counts from the lowest one.
DEVICE i64 time_since(i64 later, i64 earlier) { return i64((u64(later) - u64(earlier)) ^ 1ull << 63); }
DEVICE double time_since(double later, double earlier) { return later == earlier ? 0 : later - earlier; }
DEVICE __uint128_t time_since(__uint128_t later, __uint128_t earlier) { return later - earlier; }

template <typename Time>
DEVICE u32 match_of(const AsOfArgs& args, u32 slot, u32 row) {
  const u32 none = args.rows;
  const Segment group = ranks_within(args.candidates, group_of(args.groups, slot));
  const Segment equal = ranks_within(args.candidates, group_of(args.peers, slot));
  const u32 back_end = args.allows_exact_matches ? equal.end : equal.begin;
  const u32 ahead_begin = args.allows_exact_matches ? equal.begin : equal.end;
  const u32 back = args.looks_back && back_end > group.begin ? args.order[args.candidates.select(back_end - 1)] : none;
  const u32 ahead =
      args.looks_ahead && ahead_begin < group.end ? args.order[args.candidates.select(ahead_begin)] : none;

  const Time* times = static_cast<const Time*>(args.times);
  const auto distance_back = [&] { return time_since(times[row], times[back]); };
  const auto distance_ahead = [&] { return time_since(times[ahead], times[row]); };
  const bool is_back = ahead == none || (back != none && distance_back() <= distance_ahead());
  const u32 closer = is_back ? back : ahead;
  if (closer == none || !args.tolerance) return closer;
  return (is_back ? distance_back() : distance_ahead()) <= *static_cast<const Time*>(args.tolerance) ? closer : none;
}

// Writes a row for each left row.
template <typename Time>
DEVICE void match_as_of(const AsOfArgs& args) {
  for_each_item(args.rows, [&](u32 slot) {
    const u32 row = args.order[slot];
    if (row < args.right_rows) return;
    args.out[row - args.right_rows] = is_valid(args.validity, row) ? match_of<Time>(args, slot, row) : args.rows;
  });
}

KERNEL(match_as_of_integers, AsOfArgs, MAP_THREADS) { match_as_of<i64>(args); }
KERNEL(match_as_of_floats, AsOfArgs, MAP_THREADS) { match_as_of<double>(args); }
KERNEL(match_as_of_decimals, AsOfArgs, MAP_THREADS) { match_as_of<__uint128_t>(args); }
