// The functions whose result is another row's value. One kernel finds that row, and another takes its
// value, so the first need not know the type. The row after the table's last stands for "none".
#pragma once

#include "rows.cuh"

struct NavigationArgs {
  const u32* order;
  BitIndex candidates;    // The slots that count: all, or under IGNORE NULLS those with a value.
  BitIndex partitions;    // For a shift.
  const Segment* frames;  // For an nth value.
  u32* sources;           // By row.
  i64 steps;
  u32 rows;
};

// Chooses the candidate with the rank `wanted`, if that lies within `limits`.
DEVICE void choose_source(const NavigationArgs& args, u32 slot, i64 wanted, Segment limits) {
  const bool exists = limits.begin <= wanted && wanted < limits.end;
  args.sources[args.order[slot]] = exists ? args.order[args.candidates.select(u32(wanted))] : args.rows;
}

// `lead` for positive steps, and `lag` for negative ones.
KERNEL(find_shifted_rows, NavigationArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 slot) {
    const i64 current = args.steps > 0 ? i64(args.candidates.rank(slot + 1)) - 1 : args.candidates.rank(slot);
    choose_source(args, slot, current + args.steps, ranks_within(args.candidates, group_of(args.partitions, slot)));
  });
}

// Positive steps count from the frame's start, and negative ones from its end.
KERNEL(find_nth_rows, NavigationArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 slot) {
    const Segment frame = ranks_within(args.candidates, args.frames[slot]);
    choose_source(args, slot, args.steps > 0 ? frame.begin + args.steps - 1 : frame.end + args.steps, frame);
  });
}

struct TakeArgs {
  const u32* sources;
  const void* values;  // Null if the column is only its validity.
  const u32* validity;
  const void* fallback;  // One value, for the rows that have no source.
  void* out;
  u32* out_validity;
  u32 rows;
  u32 no_source;
  u32 width;  // Bytes a value; 0 for a bitmap.
  u32 is_fallback_valid;
};

KERNEL(take_values, TakeArgs, MAP_THREADS) {
  const auto take_bits = [&](void* out, const void* bits, bool fallback) {
    write_bitmap_tile(blockIdx.x, args.rows, static_cast<u32*>(out), [&](u32 row) {
      const u32 source = args.sources[row];
      return source == args.no_source ? fallback : is_valid(static_cast<const u32*>(bits), source);
    });
  };
  take_bits(args.out_validity, args.validity, args.is_fallback_valid);
  if (!args.values) return;
  if (args.width == 0) return take_bits(args.out, args.values, *static_cast<const u8*>(args.fallback));
  with_unit_of(args.width, [&](auto unit) {
    for_each_item(args.rows, [&](u32 row) {
      const u32 source = args.sources[row];
      const bool exists = source != args.no_source;
      copy_value<decltype(unit)>(args.out, row, exists ? args.values : args.fallback, exists ? source : 0, args.width);
    });
  });
}
