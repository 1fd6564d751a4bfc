// Parquet's hybrid of runs and bit-packing, for definition levels and dictionary indices. One warp encodes
// one page, and all its lanes call these functions together.
#pragma once

#include "../primitives/warp.cuh"

// Values are packed in groups of so many, which fill whole bytes at any width.
constexpr u32 PACKED_GROUP = 8;

// The first index below `count` that `is_found`, or `count`.
template <typename IsFound>
DEVICE u32 warp_find(u32 count, IsFound is_found) {
  for (u32 first = 0; first < count; first += WARP_LANES) {
    const u32 found = __ballot_sync(ALL_LANES, first + lane_index() < count && is_found(first + lane_index()));
    if (found) return first + __ffsll(found) - 1;
  }
  return count;
}

// Writes `count` values of `width` bits, each of which `at` returns.
template <typename At>
struct RunLengthEncoder {
  At at;
  u32 count;
  u32 width;
  u8* out;
  u32 size = 0;

  DEVICE u32 groups_from(u32 start) const { return (count - start + PACKED_GROUP - 1) / PACKED_GROUP; }

  DEVICE bool group_is_all(u32 start, u32 value) const {
    bool is_all = true;
#pragma unroll
    for (u32 item = 0; item < PACKED_GROUP; ++item) is_all &= at(min(start + item, count - 1)) == value;
    return is_all;
  }

  DEVICE void put_byte(u32 byte) {
    if (lane_index() == 0) out[size] = u8(byte);
    ++size;
  }

  DEVICE void put_varint(u32 number) {
    for (; number >= 0x80; number >>= 7) put_byte(number | 0x80);
    put_byte(number);
  }

  // A lane packs a group. Zeros fill the last one.
  DEVICE void put_groups(u32 start, u32 groups) {
    for (u32 group = lane_index(); group < groups; group += WARP_LANES) {
      u8* next = out + size + group * width;
      u64 bits = 0;
      u32 held = 0;
#pragma unroll
      for (u32 item = 0; item < PACKED_GROUP; ++item) {
        const u32 index = start + group * PACKED_GROUP + item;
        bits |= u64(index < count ? at(index) : 0) << held;
        for (held += width; held >= 8; held -= 8, bits >>= 8) *next++ = u8(bits);
      }
    }
    size += groups * width;
  }

  // Packs groups until one has a single value, which starts a run.
  //
  // Invariant: each group of the input, whole or not, costs at most `width + 1` bytes.
  DEVICE void put_all() {
    for (u32 start = 0; start < count;) {
      const u32 mixed = warp_find(groups_from(start), [&](u32 group) {
        return group_is_all(start + group * PACKED_GROUP, at(start + group * PACKED_GROUP));
      });
      if (mixed > 0) {
        put_varint(mixed << 1 | 1);
        put_groups(start, mixed);
        start += mixed * PACKED_GROUP;
        if (start >= count) return;
      }

      const u32 value = at(start);
      const u32 same =
          warp_find(groups_from(start), [&](u32 group) { return !group_is_all(start + group * PACKED_GROUP, value); });
      u32 end = min(start + same * PACKED_GROUP, count);
      end += warp_find(count - end, [&](u32 item) { return at(end + item) != value; });
      put_varint((end - start) << 1);
      for (u32 bit = 0; bit < width; bit += 8) put_byte(value >> bit);
      start = end;
    }
  }
};

template <typename At>
DEVICE RunLengthEncoder<At> run_length_encoder(u8* out, u32 count, u32 width, At at) {
  return {at, count, width, out};
}
