// The casts that DataFusion puts before most aggregates: of numbers to 64 bits. None of them can fail.
#pragma once

#include "primitives/block.cuh"
#include "primitives/wide.cuh"

struct WidenArgs {
  const void* values;
  void* out;
  double divisor;  // Ten to the power of a decimal's scale.
  u32 width;       // At most 16.
  u32 is_signed;
  u32 rows;
};

KERNEL(widen_integers, WidenArgs, MAP_THREADS) {
  for_each_item(args.rows,
                [&](u32 row) { Wide<2>::load(args.values, row, args.width, args.is_signed).store(args.out, row, 8); });
}

// A NaN keeps its sign and its payload, as on the host.
KERNEL(widen_floats, WidenArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 row) {
    const float value = static_cast<const float*>(args.values)[row];
    const u64 bits = static_cast<const u32*>(args.values)[row];
    if (value == value) static_cast<double*>(args.out)[row] = value;
    else static_cast<u64*>(args.out)[row] = bits >> 31 << 63 | 0x7ff8ull << 48 | (bits & 0x7fffff) << 29;
  });
}

// Rounds once. Bits that are shifted out leave a mark in the lowest, which lies below those that a double holds.
DEVICE double nearest_double(u64 high, u64 low) {
  if (high == 0) return double(low);
  const u32 spare = __clzll(high);
  const u64 top = high << spare | low >> 1 >> (63 - spare) | (low << spare != 0);
  return double(top) * double(1ull << (63 - spare)) * 2;
}

KERNEL(integers_to_doubles, WidenArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 row) {
    const Wide<4> value = Wide<4>::load(args.values, row, args.width, args.is_signed);
    const Wide<4> size = value.is_negative() ? -value : value;
    const double nearest =
        nearest_double(u64(size.limbs[3]) << 32 | size.limbs[2], u64(size.limbs[1]) << 32 | size.limbs[0]);
    static_cast<double*>(args.out)[row] = (value.is_negative() ? -nearest : nearest) / args.divisor;
  });
}
