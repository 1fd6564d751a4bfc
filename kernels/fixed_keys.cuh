// Turns fixed-width keys into the fewest bits that, read as an unsigned number, keep their order.
#pragma once

#include "primitives/values.cuh"
#include "ties.cuh"

enum class Encoding : u32 {
  BIT,       // One bit of a bitmap.
  UNSIGNED,  // Little-endian, like the next two.
  SIGNED,
  FLOAT,                // IEEE total order.
  FLOAT_WITH_ONE_ZERO,  // The same, but -0.0 is read as 0.0.
  BYTES,                // Compared first byte first.
  SIGN_FILL,            // Not a key: zero if this 64-bit limb only repeats the sign of the limb below it.
};

// Up to 8 bytes of each row of a key column.
struct KeyPart {
  const u8* values;
  const u32* validity;
  u32 stride;
  u32 bytes;
  Encoding encoding;

  DEVICE u64 read(u32 row) const {
    if (encoding == Encoding::BIT) return bit_at(reinterpret_cast<const u32*>(values), row);
    const u8* at = values + u64(row) * stride;
    if (encoding == Encoding::BYTES) return reverse_bytes(Bytes{at, bytes}.word_at(0)) >> (64 - 8 * bytes);

    const u64 raw = bytes == 8   ? *reinterpret_cast<const u64*>(at)
                    : bytes == 4 ? *reinterpret_cast<const u32*>(at)
                    : bytes == 2 ? *reinterpret_cast<const u16*>(at)
                                 : *at;
    const u64 sign = 1ull << (8 * bytes - 1);
    switch (encoding) {
      case Encoding::SIGNED: return raw ^ sign;
      case Encoding::FLOAT: return raw ^ (raw & sign ? sign | (sign - 1) : sign);
      case Encoding::FLOAT_WITH_ONE_ZERO: return raw == sign ? sign : raw ^ (raw & sign ? sign | (sign - 1) : sign);
      case Encoding::SIGN_FILL: return raw + (at[-1] >> 7);
      default: return raw;
    }
  }
};

// A summary of the valid rows, in a form in which all zeros means "no rows".
struct KeyRange {
  u64 max;
  u64 inverted_min;
  u64 ones;   // Bits that are set in some row.
  u64 zeros;  // Bits that are clear in some row.
};

struct MeasureArgs {
  KeyPart part;
  KeyRange* range;  // Zeroed.
  u32 rows;
};

KERNEL(measure_key, MeasureArgs, MAP_THREADS) {
  KeyRange seen{};
  for_each_item_looping(args.rows, [&](u32 row) {
    if (!is_valid(args.part.validity, row)) return;
    const u64 value = args.part.read(row);
    seen = {max(seen.max, value), max(seen.inverted_min, ~value), seen.ones | value, seen.zeros | ~value};
  });

  const auto larger = [](u64 a, u64 b) { return max(a, b); };
  const auto either = [](u64 a, u64 b) { return a | b; };
  seen = {warp_reduce(seen.max, larger), warp_reduce(seen.inverted_min, larger), warp_reduce(seen.ones, either),
          warp_reduce(seen.zeros, either)};
  if (lane_index() == 0) {
    atomicMax(&args.range->max, seen.max);
    atomicMax(&args.range->inverted_min, seen.inverted_min);
    atomicOr(&args.range->ones, seen.ones);
    atomicOr(&args.range->zeros, seen.zeros);
  }
}

// Bits [shift, shift + bits) of a key part's distance from its first value in sort order.
struct KeyField {
  KeyPart part;
  u64 flip;  // All ones for a descending key.
  u64 base;
  u32 shift;
  u32 bits;

  // Nulls must tie, whatever lies under them. A field before this one sets them apart.
  DEVICE u64 read(u32 row) const {
    if (!is_valid(part.validity, row)) return 0;
    return (((part.read(row) ^ flip) - base) >> shift) & (~0ull >> (64 - bits));
  }
};

struct PackFieldsArgs {
  TiedRows tied;
  Words out;
  KeyField fields[PACK_MAX_FIELDS];  // Most significant first.
  u32 field_count;
};

KERNEL(pack_fields, PackFieldsArgs, MAP_THREADS) {
  for_each_item(args.tied.count, [&](u32 index) {
    const u32 row = args.tied.row(index);
    u64 key = args.fields[0].read(row);
    for (u32 field = 1; field < args.field_count; ++field) {
      key = key << args.fields[field].bits | args.fields[field].read(row);
    }
    args.out.store(index, args.tied.run(index), key, row);
  });
}
