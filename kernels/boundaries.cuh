// Finds the slots of an order at which a key changes.
#pragma once

#include "primitives/values.cuh"

struct BoundaryArgs {
  const u32* order;
  const void* values;  // Null if the column is only its validity.
  const u32* validity;
  u32* starts;  // A bit a slot. Bits that other keys have set stay set.
  u32 rows;
  u32 width;  // Bytes a value; 0 for a bitmap.
  u32 are_strings;
  u32 merges_zeros;  // The values are floats, and -0.0 equals 0.0.
};

// Apart from zeros that are merged, floats are equal if their bits are, as in the sort's total order.
DEVICE bool have_equal_keys(const BoundaryArgs& args, u32 a, u32 b) {
  if (is_valid(args.validity, a) != is_valid(args.validity, b)) return false;
  if (!is_valid(args.validity, a) || !args.values) return true;
  if (args.width == 0) {
    const u32* bits = static_cast<const u32*>(args.values);
    return bit_at(bits, a) == bit_at(bits, b);
  }
  const auto bytes_of = [&](u32 row) {
    if (args.are_strings) return Bytes::of(static_cast<const String*>(args.values) + row);
    return Bytes{static_cast<const u8*>(args.values) + u64(row) * args.width, args.width};
  };
  const Bytes first = bytes_of(a), second = bytes_of(b);
  // Both are zeros if neither has a bit set beside its sign.
  if (args.merges_zeros && ((first.word_at(0) | second.word_at(0)) & ~(1ull << (8 * args.width - 1))) == 0) return true;
  return first.length == second.length && first_difference(first, second, 0, first.length) == first.length;
}

// A warp reads its word before the ballot, and writes it afterwards.
KERNEL(mark_key_changes, BoundaryArgs, MAP_THREADS) {
  write_bitmap_tile(blockIdx.x, args.rows, args.starts, [&](u32 slot) {
    return slot == 0 || bit_at(args.starts, slot) || !have_equal_keys(args, args.order[slot - 1], args.order[slot]);
  });
}
