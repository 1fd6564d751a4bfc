// Finds the least and the greatest value of each data page.
#pragma once

#include "pages.cuh"

// The orders that Parquet defines. The first three are of little-endian numbers.
enum class ValueOrder : u32 { SIGNED, UNSIGNED, FLOAT, BYTES, SIGNED_BYTES };

struct BoundsArgs {
  PlainValues values;
  DataPage* pages;
  u32* bounds;  // By page, the indices of its two values. Both are 0 if it has none.
  ValueOrder order;
};

constexpr u32 NO_VALUE = ~0u;

DEVICE bool is_nan(Bytes value) {
  const u32 fraction_bits = value.length == 2 ? 10 : value.length == 4 ? 23 : 52;
  const u64 without_sign = ~0ull >> (65 - 8 * value.length);
  return (value.word_at(0) & without_sign) > without_sign >> fraction_bits << fraction_bits;
}

// Eight bytes of a value, as a number that orders as they do.
DEVICE u64 ordered_word(Bytes value, u32 position, ValueOrder order) {
  constexpr u64 SIGN = 1ull << 63;
  const u64 word = value.word_at(position);
  if (order == ValueOrder::BYTES) return reverse_bytes(word);
  if (order == ValueOrder::SIGNED_BYTES) return reverse_bytes(word) ^ (position == 0 ? SIGN : 0);
  const u64 number = word << (64 - 8 * value.length);
  if (order == ValueOrder::UNSIGNED) return number;
  return order == ValueOrder::FLOAT && number >= SIGN ? ~number : number ^ SIGN;
}

DEVICE bool is_less(Bytes a, Bytes b, ValueOrder order) {
  for (u32 position = 0; position < min(a.length, b.length); position += 8) {
    const u64 of_a = ordered_word(a, position, order), of_b = ordered_word(b, position, order);
    if (of_a != of_b) return of_a < of_b;
  }
  return a.length < b.length;
}

struct BoundsShared {
  u32 by_warp[MAP_THREADS / WARP_LANES];
};

// Two blocks a page, one for each bound. A NaN is neither.
KERNEL(bound_pages, BoundsArgs, MAP_THREADS) {
  BLOCK_SHARED(BoundsShared, shared);
  DataPage* page = args.pages + blockIdx.x / 2;
  const bool wants_least = blockIdx.x % 2 == 0;
  const auto better = [&](u32 a, u32 b) {
    if (a == NO_VALUE || b == NO_VALUE) return min(a, b);
    return is_less(args.values.at(a), args.values.at(b), args.order) == wants_least ? a : b;
  };

  u32 best = NO_VALUE, flags = 0;
  for (u32 index = page[0].first_value + threadIdx.x; index < page[1].first_value; index += MAP_THREADS) {
    const bool is_skipped = args.order == ValueOrder::FLOAT && is_nan(args.values.at(index));
    flags |= is_skipped ? PAGE_HAS_NAN : PAGE_HAS_BOUNDS;
    if (!is_skipped) best = better(best, index);
  }
  flags = warp_reduce(flags, [](u32 a, u32 b) { return a | b; });
  best = warp_reduce(best, better);
  if (lane_index() == 0) {
    atomicOr(&page->bound_flags, flags);
    shared.by_warp[warp_index()] = best;
  }
  __syncthreads();

  if (threadIdx.x > 0) return;
  for (u32 warp = 1; warp < MAP_THREADS / WARP_LANES; ++warp) best = better(best, shared.by_warp[warp]);
  args.bounds[blockIdx.x] = best == NO_VALUE ? 0 : best;
}
