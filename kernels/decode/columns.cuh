// What is left to do when all pages of a column are decoded.
#pragma once

#include "../primitives/values.cuh"

struct PackFlagsArgs {
  const u8* flags;
  u32* bitmap;
  u32* has_false;  // Becomes 1 if some flag is 0.
  u32 rows;
};

// Pages start at any row, so they write a byte a row, and need not share the words of a bitmap.
KERNEL(pack_flags, PackFlagsArgs, MAP_THREADS) {
  bool has_false = false;
  write_bitmap_tile(blockIdx.x, args.rows, args.bitmap, [&](u32 row) {
    has_false |= !args.flags[row];
    return args.flags[row];
  });
  if (has_false && !load_relaxed(args.has_false)) atomicOr(args.has_false, 1u);
}

struct StringLengths {
  u64 total;
  u64 longest;
};

struct StringLengthsArgs {
  const String* strings;
  StringLengths* lengths;
  u32 rows;
};

KERNEL(sum_string_lengths, StringLengthsArgs, MAP_THREADS) {
  u64 total = 0, longest = 0;
  for_each_item_looping(args.rows, [&](u32 row) {
    const u64 length = args.strings[row].length;
    total += length;
    longest = max(longest, length);
  });
  total = warp_reduce(total, [](u64 a, u64 b) { return a + b; });
  longest = warp_reduce(longest, [](u64 a, u64 b) { return max(a, b); });
  if (lane_index() > 0) return;
  atomicAdd(&args.lengths->total, total);
  atomicMax(&args.lengths->longest, longest);
}
