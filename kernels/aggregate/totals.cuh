// Sums and variances of groups of any size, from a tree of partial results.
//
// Groups do not overlap, so unlike frames they need no prefixes and suffixes, and the slots' own values are not stored.
// The tree's lowest level has the total of each TREE_FAN_OUT slots. A group takes from each level what sticks out at
// its ends.
#pragma once

#include "../window/aggregates.cuh"

// Chan's way to join two variances. Equal values give exactly zero, and no sum of the values can overflow.
struct Variance {
  struct Value {
    double count, mean, squares;
  };

  DEVICE static Value load(const AggregateArgs& args, u32 row) {
    const double value = static_cast<const double*>(args.values)[row];
    // That is NaN for an infinity.
    return {1, value, value - value};
  }

  DEVICE static Value combine(Value a, Value b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const double count = a.count + b.count, share = b.count / count, step = b.mean - a.mean;
    return {count, a.mean + step * share, a.squares + b.squares + step * step * a.count * share};
  }

  DEVICE static void finish(const AggregateArgs& args, u32 group, Value total, u32 count) {
    const bool exists = count > args.is_sample;
    if (!exists) set_null(args.out_validity, group);
    const double variance = exists ? total.squares / (count - args.is_sample) : 0;
    static_cast<double*>(args.out)[group] = args.takes_root ? sqrt(variance) : variance;
  }
};

template <typename Aggregate>
DEVICE typename Aggregate::Value load_slot(const AggregateArgs& args, u32 slot) {
  return args.valid.has(slot) ? Aggregate::load(args, args.order[slot]) : typename Aggregate::Value{};
}

// Writes to `level` the total of each block of the `size` values that `load` gives.
template <typename Aggregate, typename Load>
DEVICE void total_blocks(typename Aggregate::Value* level, u32 size, Load load) {
  for_each_item_rolled((size + TREE_FAN_OUT - 1) / TREE_FAN_OUT, [&](u32 block) {
    typename Aggregate::Value total{};
#pragma unroll 4
    for (u32 index = block * TREE_FAN_OUT; index < min((block + 1) * TREE_FAN_OUT, size); ++index) {
      total = Aggregate::combine(total, load(index));
    }
    level[block] = total;
  });
}

template <typename Aggregate>
DEVICE void load_group_tree(const AggregateArgs& args) {
  total_blocks<Aggregate>(static_cast<typename Aggregate::Value*>(args.tree), args.rows,
                          [&](u32 slot) { return load_slot<Aggregate>(args, slot); });
}

template <typename Aggregate>
DEVICE void build_group_level(const AggregateArgs& args) {
  auto* below = static_cast<typename Aggregate::Value*>(args.tree) + args.level_begin;
  total_blocks<Aggregate>(below + args.level_size, args.level_size, [&](u32 index) { return below[index]; });
}

template <typename Aggregate>
DEVICE void aggregate_groups(const AggregateArgs& args) {
  using Value = typename Aggregate::Value;
  for_each_item_rolled(args.group_count, [&](u32 group) {
    const Segment slots = nth_group(args.groups, group);
    Value total{};
    const Value* level = nullptr;
    u32 level_size = args.rows;
    for (Segment rest = slots; rest.length() > 0;) {
      const u32 first_block = (rest.begin + TREE_FAN_OUT - 1) / TREE_FAN_OUT;
      const Segment blocks{first_block, max(rest.end / TREE_FAN_OUT, first_block)};
#pragma unroll 1
      for (u32 index = rest.begin;; ++index) {
        if (index == blocks.begin * TREE_FAN_OUT) index = blocks.end * TREE_FAN_OUT;
        if (index >= rest.end) break;
        total = Aggregate::combine(total, level ? level[index] : load_slot<Aggregate>(args, index));
      }
      rest = blocks;
      level = level ? level + level_size : static_cast<const Value*>(args.tree);
      level_size = (level_size + TREE_FAN_OUT - 1) / TREE_FAN_OUT;
    }
    Aggregate::finish(args, group, total, ranks_within(args.valid, slots).length());
  });
}

#define GROUP_KERNELS(name, Aggregate)                                                           \
  KERNEL(load_group_##name, AggregateArgs, MAP_THREADS) { load_group_tree<Aggregate>(args); }    \
  KERNEL(build_group_##name, AggregateArgs, MAP_THREADS) { build_group_level<Aggregate>(args); } \
  KERNEL(aggregate_group_##name, AggregateArgs, MAP_THREADS) { aggregate_groups<Aggregate>(args); }

GROUP_KERNELS(float_sum, FloatSum)
GROUP_KERNELS(sum_64, IntegerSum<2>)
GROUP_KERNELS(sum_128, IntegerSum<4>)
GROUP_KERNELS(sum_256, IntegerSum<8>)
GROUP_KERNELS(variance, Variance)
