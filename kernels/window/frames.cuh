// Finds each slot's frame, as a segment of slots. Functions of a frame need not know how it was stated.
#pragma once

#include "../primitives/wide.cuh"
#include "rows.cuh"

enum class BoundUnit : u32 { UNBOUNDED, ROWS, GROUPS, RANGE };
enum class NumberKind : u32 { UNSIGNED, SIGNED, FLOAT };

struct FrameBound {
  i64 steps;                 // Rows or peer groups after the current one, or before it if negative.
  const void* origins;       // A RANGE bound is the key `origins[row] + offset`.
  u32 offset[WIDEST_LIMBS];  // An integer, or the bits of a float of the key's type.
  BoundUnit unit;
};

// The one key of a window with a RANGE bound.
struct RangeKey {
  const void* values;
  const u32* validity;
  u32 width;
  NumberKind kind;
  u32 descending;
  u32 nulls_first;
  u32 merges_zeros;
};

struct FrameArgs {
  const u32* order;
  BitIndex partitions;
  BitIndex peers;
  FrameBound start;
  FrameBound end;
  RangeKey key;
  Segment* frames;
  u32 rows;
};

// An integer that compares as the float does in IEEE total order.
template <typename Float, typename Bits>
DEVICE Widest in_total_order(Float value) {
  Bits bits;
  memcpy(&bits, &value, sizeof bits);
  const Bits sign = Bits(1) << (8 * sizeof bits - 1);
  const u64 ordered = bits ^ (bits & sign ? ~Bits(0) : sign);
  return {{u32(ordered), u32(ordered >> 32)}};
}

// A NaN stays as it is, since an addition may change its bits.
template <typename Float, typename Bits>
DEVICE Widest float_key(const RangeKey& key, const void* values, u32 row, const u32* offset) {
  Float value = static_cast<const Float*>(values)[row], addend;
  if (key.merges_zeros && value == 0) value = 0;
  if (offset && value == value) {
    memcpy(&addend, offset, sizeof addend);
    value += addend;
  }
  return in_total_order<Float, Bits>(value);
}

// A key, plus `offset` unless that is null. Integers are extended first, so that the sum cannot wrap.
DEVICE Widest range_key(const RangeKey& key, const void* values, u32 row, const u32* offset) {
  if (key.kind == NumberKind::FLOAT) {
    return key.width == 4 ? float_key<float, u32>(key, values, row, offset)
                          : float_key<double, u64>(key, values, row, offset);
  }
  const Widest value = Widest::load(values, row, key.width, key.kind == NumberKind::SIGNED);
  return offset ? value + Widest::of(offset) : value;
}

// The first slot of the frame, or with `is_end` the one after its last.
DEVICE u32 find_bound(const FrameArgs& args, const FrameBound& bound, bool is_end, u32 slot, Segment partition) {
  const auto clamped = [&](u32 current, Segment limits) {
    return u32(min(max(current + bound.steps + is_end, i64(limits.begin)), i64(limits.end)));
  };
  if (bound.unit == BoundUnit::UNBOUNDED) return is_end ? partition.end : partition.begin;
  if (bound.unit == BoundUnit::ROWS) return clamped(slot, partition);

  // The frame of a null key is its peers, and a RANGE bound has no steps.
  const RangeKey& key = args.key;
  if (bound.unit == BoundUnit::GROUPS || !is_valid(key.validity, args.order[slot])) {
    return args.peers.select(clamped(group_number(args.peers, slot), ranks_within(args.peers, partition)));
  }
  const Widest target = range_key(key, bound.origins, args.order[slot], bound.offset);
  return partition_point(partition.begin, partition.end, [&](u32 other) {
    const u32 row = args.order[other];
    if (!is_valid(key.validity, row)) return key.nulls_first != 0;
    const Widest value = range_key(key, key.values, row, nullptr);
    const bool is_less = value < target, is_greater = target < value;
    return is_less == is_greater ? is_end : is_less != (key.descending != 0);
  });
}

// An empty frame ends where it begins.
KERNEL(find_frames, FrameArgs, MAP_THREADS) {
  for_each_item_rolled(args.rows, [&](u32 slot) {
    const Segment partition = group_of(args.partitions, slot);
    const u32 begin = find_bound(args, args.start, false, slot, partition);
    args.frames[slot] = {begin, max(begin, find_bound(args, args.end, true, slot, partition))};
  });
}
