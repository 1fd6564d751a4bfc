// Collectives of one warp. All 32 lanes must call them together.
#pragma once

#include "platform.cuh"

constexpr u32 WARP_LANES = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE u32 lane_index() { return threadIdx.x % WARP_LANES; }
DEVICE u32 warp_index() { return threadIdx.x / WARP_LANES; }
DEVICE u32 lanes_below() { return (1u << lane_index()) - 1; }

template <typename T>
DEVICE T warp_inclusive_sum(T value) {
#pragma unroll
  for (u32 distance = 1; distance < WARP_LANES; distance *= 2) {
    const T below = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

// Every lane receives the result.
template <typename T, typename Combine>
DEVICE T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (u32 distance = WARP_LANES / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

// The lanes whose `digit` equals this lane's. One ballot a bit takes the same time on any data,
// where `match.any` slows down with the number of distinct values.
template <u32 BITS>
DEVICE u32 warp_peers(u32 digit) {
  static_assert(BITS % 2 == 0);
  u32 peers = ALL_LANES;
#pragma unroll
  for (u32 bit = 0; bit < BITS; bit += 2) {
    peers = and_of_three(peers, lanes_that_agree(digit & 1u << bit), lanes_that_agree(digit & 2u << bit));
  }
  return peers;
}
