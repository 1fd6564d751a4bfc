// Aggregates over frames of any width, from a tree of partial results.
//
// The tree's lowest level has a value for each slot. Each level is cut into blocks of TREE_FAN_OUT, whose
// totals are the next level. Beside each value lie the totals from its block's start up to it (prefix)
// and from it to its block's end (suffix). A frame takes one suffix and one prefix from each level, until
// the rest lies within one block. Nothing is ever subtracted, so a frame's result depends on its own rows alone.
#pragma once

#include "../primitives/wide.cuh"
#include "rows.cuh"

struct AggregateArgs {
  const u32* order;
  const Segment* frames;
  BitIndex groups;      // In place of frames, for `aggregate/totals.cuh`.
  BitIndex valid;       // The slots that have a value.
  const void* values;   // By row.
  const u32* validity;  // By row.
  const u32* examples;  // For a minimum, whose values are ranks: a row that has each rank.
  void* tree;           // All levels' values, the lowest level first. So are the next two.
  void* prefixes;
  void* suffixes;
  void* out;
  u32* out_validity;
  u32* has_overflowed;  // Zeroed. It only rises: while loading for a value, and later for a result, that is out of
                        // bounds.
  u32 largest_value[WIDEST_LIMBS];  // No sum of values of at most this magnitude can wrap in the tree.
  u32 lowest_result[WIDEST_LIMBS];
  u32 highest_result[WIDEST_LIMBS];
  u32 average_factor;  // An average is the sum times this, over the count. 0 asks for the sum.
  u32 width;           // Bytes of a value, and of a result.
  u32 is_signed;
  u32 is_sample;  // These two are for a variance.
  u32 takes_root;
  u32 rows;
  u32 group_count;
  u32 level_begin;  // Of the level that is being built.
  u32 level_size;
};

// An aggregate has a `Value`, whose zero changes nothing when it is combined with another.
struct FloatSum {
  using Value = double;

  DEVICE static Value load(const AggregateArgs& args, u32 row) { return static_cast<const double*>(args.values)[row]; }
  DEVICE static Value combine(Value a, Value b) { return a + b; }

  DEVICE static void finish(const AggregateArgs& args, u32 row, Value sum, u32 count) {
    if (count == 0) set_null(args.out_validity, row);
    static_cast<double*>(args.out)[row] = args.average_factor && count ? sum / count : sum;
  }
};

template <u32 LIMBS>
struct IntegerSum {
  using Value = Wide<LIMBS>;

  DEVICE static Value load(const AggregateArgs& args, u32 row) {
    const Value value = Value::load(args.values, row, args.width, args.is_signed);
    const Value largest = Value::of(args.largest_value), smallest = args.is_signed ? -largest : Value{};
    if (value < smallest || largest < value) store_relaxed(args.has_overflowed, 1u);
    return value;
  }
  DEVICE static Value combine(Value a, Value b) { return a + b; }

  DEVICE static void finish(const AggregateArgs& args, u32 row, Value sum, u32 count) {
    if (count == 0) set_null(args.out_validity, row);
    const Value result = args.average_factor && count ? average(args, sum, count) : sum;
    if (result < Value::of(args.lowest_result) || Value::of(args.highest_result) < result) {
      store_relaxed(args.has_overflowed, 1u);
    }
    result.store(args.out, row, args.width);
  }

  // Rounds towards zero.
  DEVICE static Value average(const AggregateArgs& args, Value sum, u32 count) {
    Value magnitude = sum.is_negative() ? -sum : sum;
    magnitude.multiply_by(args.average_factor);
    magnitude.divide_by(count);
    return sum.is_negative() ? -magnitude : magnitude;
  }
};

// Finds the row of the lowest rank. Ranks are inverted, so that zero stands for none.
struct Minimum {
  using Value = u32;

  DEVICE static Value load(const AggregateArgs& args, u32 row) { return ~static_cast<const u32*>(args.values)[row]; }
  DEVICE static Value combine(Value a, Value b) { return max(a, b); }

  DEVICE static void finish(const AggregateArgs& args, u32 row, Value inverted_rank, u32) {
    static_cast<u32*>(args.out)[row] = inverted_rank ? args.examples[~inverted_rank] : args.rows;
  }
};

template <typename Aggregate>
DEVICE void load_tree(const AggregateArgs& args) {
  using Value = typename Aggregate::Value;
  for_each_item(args.rows, [&](u32 slot) {
    const u32 row = args.order[slot];
    static_cast<Value*>(args.tree)[slot] = is_valid(args.validity, row) ? Aggregate::load(args, row) : Value{};
  });
}

// Each thread walks its whole block. Neighbouring threads read the same value at the same time, which costs one load.
template <typename Aggregate>
DEVICE void build_tree_level(const AggregateArgs& args) {
  using Value = typename Aggregate::Value;
  Value* level = static_cast<Value*>(args.tree) + args.level_begin;
  for_each_item_rolled(args.level_size, [&](u32 index) {
    const u32 first = index / TREE_FAN_OUT * TREE_FAN_OUT;
    Value prefix{}, suffix{};
#pragma unroll 4
    for (u32 other = first; other < min(first + TREE_FAN_OUT, args.level_size); ++other) {
      const Value value = level[other];
      if (other <= index) prefix = Aggregate::combine(prefix, value);
      if (other >= index) suffix = Aggregate::combine(suffix, value);
    }
    static_cast<Value*>(args.prefixes)[args.level_begin + index] = prefix;
    static_cast<Value*>(args.suffixes)[args.level_begin + index] = suffix;
    if (index == first) level[args.level_size + index / TREE_FAN_OUT] = suffix;
  });
}

template <typename Aggregate>
DEVICE void aggregate_frames(const AggregateArgs& args) {
  using Value = typename Aggregate::Value;
  for_each_item_rolled(args.rows, [&](u32 slot) {
    Value total{};
    u32 level = 0, level_size = args.rows;
    const auto add = [&](const void* from, u32 index) {
      total = Aggregate::combine(total, static_cast<const Value*>(from)[level + index]);
    };
    Segment rest = args.frames[slot];
    while (rest.length() > 0 && rest.begin / TREE_FAN_OUT != (rest.end - 1) / TREE_FAN_OUT) {
      add(args.suffixes, rest.begin);
      add(args.prefixes, rest.end - 1);
      rest = {rest.begin / TREE_FAN_OUT + 1, (rest.end - 1) / TREE_FAN_OUT};
      level += level_size;
      level_size = (level_size + TREE_FAN_OUT - 1) / TREE_FAN_OUT;
    }
#pragma unroll 1
    for (u32 index = rest.begin; index < rest.end; ++index) add(args.tree, index);
    Aggregate::finish(args, args.order[slot], total, ranks_within(args.valid, args.frames[slot]).length());
  });
}

#define AGGREGATE_KERNELS(name, Aggregate)                                                \
  KERNEL(load_##name, AggregateArgs, MAP_THREADS) { load_tree<Aggregate>(args); }         \
  KERNEL(build_##name, AggregateArgs, MAP_THREADS) { build_tree_level<Aggregate>(args); } \
  KERNEL(aggregate_##name, AggregateArgs, MAP_THREADS) { aggregate_frames<Aggregate>(args); }

AGGREGATE_KERNELS(minimum, Minimum)
AGGREGATE_KERNELS(float_sum, FloatSum)
AGGREGATE_KERNELS(sum_64, IntegerSum<2>)
AGGREGATE_KERNELS(sum_128, IntegerSum<4>)
AGGREGATE_KERNELS(sum_256, IntegerSum<8>)

// A count needs no tree.
KERNEL(count_frames, AggregateArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 slot) {
    static_cast<u64*>(args.out)[args.order[slot]] = ranks_within(args.valid, args.frames[slot]).length();
  });
}
