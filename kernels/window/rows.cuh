// What all window kernels share. They work on slots, the places of an order, and write each slot's
// result to its row. So a result is an ordinary column, which outlives the order.
#pragma once

#include "../bit_index.cuh"
#include "../primitives/pairs.cuh"

// Partitions and peer groups are indexes of the slots that start one.
DEVICE u32 group_number(const BitIndex& starts, u32 slot) { return starts.rank(slot + 1) - 1; }

DEVICE Segment nth_group(const BitIndex& starts, u32 n) { return {starts.select(n), starts.select(n + 1)}; }
DEVICE Segment group_of(const BitIndex& starts, u32 slot) { return nth_group(starts, group_number(starts, slot)); }

// The slots of `segment` whose bits are set, as a range of their ranks.
DEVICE Segment ranks_within(const BitIndex& index, Segment segment) {
  return {index.rank(segment.begin), index.rank(segment.end)};
}

// A result's validity starts as all ones. Any thread may clear any bit.
DEVICE void set_null(u32* validity, u32 row) { atomicAnd(&validity[row / 32], ~(1u << row % 32)); }
