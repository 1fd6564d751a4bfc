// Medians and percentiles of groups, partitions and frames.
//
// The arithmetic is that of `src/table/quantile/host.rs`, step for step, so that both give the same bits.
#pragma once

#include "primitives/wide.cuh"
#include "window/rows.cuh"

// Finds the nth lowest of any consecutive slots' ranks, in a step for each bit. Level 0 has each rank's highest bit.
// Each later level has the next bit, after a stable split of the ranks by the bit before.
struct WaveletMatrix {
  u32* words;   // [levels][stride]
  u64* before;  // The same shape.
  u32 levels;
  u32 stride;
  u32 size;

  DEVICE BitIndex ones_of(u32 level) const {
    return {words + u64(level) * stride, before + u64(level) * stride, nullptr};
  }

  DEVICE u32 zeros_of(u32 level) const { return size - u32(before[u64(level + 1) * stride - 1]); }

  DEVICE u32 nth_lowest(Segment range, u32 n) const {
    u32 rank = 0;
    for (u32 level = 0; level < levels; ++level) {
      const Segment ones = ranks_within(ones_of(level), range);
      const u32 zeros = range.length() - ones.length(), first_one = zeros_of(level);
      const bool is_one = n >= zeros;
      range = is_one ? Segment{first_one + ones.begin, first_one + ones.end}
                     : Segment{range.begin - ones.begin, range.end - ones.end};
      n -= is_one ? zeros : 0;
      rank = rank << 1 | is_one;
    }
    return rank;
  }
};

struct WaveletArgs {
  WaveletMatrix matrix;
  const u32* ranks;  // In this level's order.
  u32* next_ranks;
  u32 level;
};

DEVICE bool bit_of_level(const WaveletArgs& args, u32 index) {
  return args.ranks[index] >> (args.matrix.levels - 1 - args.level) & 1;
}

KERNEL(mark_wavelet_level, WaveletArgs, MAP_THREADS) {
  write_bitmap_tile(blockIdx.x, args.matrix.size, args.matrix.words + u64(args.level) * args.matrix.stride,
                    [&](u32 index) { return bit_of_level(args, index); });
}

KERNEL(split_wavelet_level, WaveletArgs, MAP_THREADS) {
  const BitIndex ones = args.matrix.ones_of(args.level);
  const u32 zeros = args.matrix.zeros_of(args.level);
  for_each_item(args.matrix.size, [&](u32 index) {
    const u32 before = ones.rank(index);
    args.next_ranks[bit_of_level(args, index) ? zeros + before : index - before] = args.ranks[index];
  });
}

struct QuantileArgs {
  const u32* order;
  BitIndex groups;   // Their slots are in the order of the values. Frames have no use for them.
  BitIndex members;  // The slots that count.
  const Segment* frames;
  WaveletMatrix matrix;  // Of the ranks of the slots' values, with nulls last.
  const u32* examples;   // A row that has each rank.
  const void* values;    // By row.
  void* out;
  u32* out_validity;
  double fraction;
  u32 is_median;
  u32 is_float;  // If not, they are decimals, and only a median is asked for.
  u32 width;
  u32 count;  // Of results.
};

DEVICE bool is_finite(double value) { return value - value == 0; }

// Neither value is NaN. The products are rounded by themselves, as on the host.
DEVICE double interpolate(double near, double far, double weight, bool is_median) {
  if (is_median) return is_finite(near + far) ? (near + far) / 2 : near / 2 + far / 2;
  if (is_finite(far - near)) return near + __dmul_rn(far - near, weight);
  return __dmul_rn(near, 1 - weight) + __dmul_rn(far, weight);
}

// NaNs are copied as bits, since arithmetic keeps their sign on some processors only.
template <typename Float, typename Bits>
DEVICE void write_floats(const QuantileArgs& args, u32 target, u32 near_row, u32 far_row, double weight, Bits nan) {
  const Float near = static_cast<const Float*>(args.values)[near_row];
  const Float far = static_cast<const Float*>(args.values)[far_row];
  if (near != near || far != far) {
    static_cast<Bits*>(args.out)[target] = static_cast<const Bits*>(args.values)[far != far ? far_row : near_row];
    return;
  }
  const double between = weight > 0 ? interpolate(near, far, weight, args.is_median) : near;
  if (between != between) static_cast<Bits*>(args.out)[target] = nan;
  else static_cast<Float*>(args.out)[target] = Float(between);
}

// `row_of(n)` is the row of the nth of `count` values.
template <typename RowOf>
DEVICE void write_quantile(const QuantileArgs& args, u32 target, u32 count, RowOf row_of) {
  if (count == 0) {
    set_null(args.out_validity, target);
    return Widest{}.store(args.out, target, args.width);
  }
  const double position = __dmul_rn(args.fraction, count - 1), weight = position - u32(position);
  const u32 near = row_of(u32(position)), far = weight > 0 ? row_of(u32(position) + 1) : near;
  if (args.is_float && args.width == 4) return write_floats<float>(args, target, near, far, weight, 0x7fc00000u);
  if (args.is_float) return write_floats<double>(args, target, near, far, weight, 0x7ff8ull << 48);

  // Two decimals of 76 digits still add up to less than 2^255.
  const Widest sum =
      Widest::load(args.values, near, args.width, true) + Widest::load(args.values, far, args.width, true);
  Widest half = sum.is_negative() ? -sum : sum;
  half.divide_by(2);
  (sum.is_negative() ? -half : half).store(args.out, target, args.width);
}

DEVICE void write_quantile_of_sorted(const QuantileArgs& args, u32 target, Segment slots) {
  const Segment members = ranks_within(args.members, slots);
  write_quantile(args, target, members.length(),
                 [&](u32 n) { return args.order[args.members.select(members.begin + n)]; });
}

KERNEL(find_quantiles_of_groups, QuantileArgs, MAP_THREADS) {
  for_each_item_rolled(args.count,
                       [&](u32 group) { write_quantile_of_sorted(args, group, nth_group(args.groups, group)); });
}

KERNEL(find_quantiles_of_partitions, QuantileArgs, MAP_THREADS) {
  for_each_item_rolled(
      args.count, [&](u32 slot) { write_quantile_of_sorted(args, args.order[slot], group_of(args.groups, slot)); });
}

KERNEL(find_quantiles_of_frames, QuantileArgs, MAP_THREADS) {
  for_each_item_rolled(args.count, [&](u32 slot) {
    const Segment frame = args.frames[slot];
    write_quantile(args, args.order[slot], ranks_within(args.members, frame).length(),
                   [&](u32 n) { return args.examples[args.matrix.nth_lowest(frame, n)]; });
  });
}
