// How values lie in device memory: bitmaps, fixed-width values and strings.
#pragma once

#include "block.cuh"

DEVICE bool bit_at(const u32* bitmap, u32 index) { return (bitmap[index / 32] >> (index % 32)) & 1; }

// A column without nulls has no bitmap.
DEVICE bool is_valid(const u32* validity, u32 row) { return !validity || bit_at(validity, row); }

// Writes one tile of a bitmap, a word a warp. The bits past `count` in the last word are zero.
template <typename Bit>
DEVICE void write_bitmap_tile(u32 tile, u32 count, u32* bitmap, Bit bit) {
  const u32 whole_words = (count + 31) / 32 * 32;
  for_each_in_tile(tile, whole_words, [&](u32 index) {
    const u32 word = __ballot_sync(ALL_LANES, index < count && bit(index));
    if (lane_index() == 0) bitmap[index / 32] = word;
  });
}

// Calls `use` with a value of the widest machine type whose size divides `width`.
template <typename Use>
DEVICE void with_unit_of(u32 width, Use use) {
  if (width % 16 == 0) use(uint4{});
  else if (width % 8 == 0) use(u64{});
  else if (width % 4 == 0) use(u32{});
  else if (width % 2 == 0) use(u16{});
  else use(u8{});
}

template <typename Unit>
DEVICE void copy_value(void* to, u32 to_row, const void* from, u32 from_row, u32 width) {
  const u64 units = width / sizeof(Unit);
  Unit* target = static_cast<Unit*>(to) + to_row * units;
  const Unit* source = static_cast<const Unit*>(from) + from_row * units;
  if (units == 1) {
    *target = *source;
  } else {
    for (u32 unit = 0; unit < units; ++unit) target[unit] = source[unit];
  }
}

constexpr u32 INLINE_BYTES = 12;

// An Arrow string view with a device address in place of the buffer index and offset. Up to
// INLINE_BYTES are held in `prefix` and `rest`, padded with zeros. A null is an empty string.
struct alignas(16) String {
  u32 length;
  u32 prefix;
  u64 rest;
};

// The bytes of a string. Aligned 8-byte loads that cover any of them stay inside their allocation,
// because every allocation is a whole number of 16-byte units.
struct Bytes {
  const u8* data;
  u32 length;

  DEVICE static Bytes of(const String* address) {
    const String string = *address;
    const u8* inlined = reinterpret_cast<const u8*>(&address->prefix);
    return {string.length <= INLINE_BYTES ? inlined : reinterpret_cast<const u8*>(string.rest), string.length};
  }

  // The eight bytes from `position` on, first byte lowest, with zeros past the end.
  DEVICE u64 word_at(u32 position) const {
    if (position >= length) return 0;
    const u32 wanted = min(length - position, 8u);
    const u64 address = reinterpret_cast<u64>(data + position);
    const u32 skipped = address % 8;
    const u64* aligned = reinterpret_cast<const u64*>(address - skipped);
    u64 word = aligned[0] >> (8 * skipped);
    if (skipped + wanted > 8) word |= aligned[1] << (64 - 8 * skipped);
    return word & (~0ull >> (64 - 8 * wanted));
  }

  // Visits the bytes of [from, to), which lie within the string, with one load for every eight.
  template <typename Visit>
  DEVICE void for_each_byte(u32 from, u32 to, Visit visit) const {
#pragma unroll 1
    for (; from < to; from += 8) {
      const u64 word = word_at(from);
#pragma unroll
      for (u32 byte = 0; byte < 8; ++byte) {
        if (from + byte < to) visit(u32(word >> 8 * byte) & 0xff);
      }
    }
  }
};

DEVICE String string_of(Bytes bytes) {
  const u64 rest = bytes.length <= INLINE_BYTES ? bytes.word_at(4) : reinterpret_cast<u64>(bytes.data);
  return {bytes.length, u32(bytes.word_at(0)), rest};
}

// Where two strings first differ in [from, to), or `to`.
DEVICE u32 first_difference(Bytes a, Bytes b, u32 from, u32 to) {
  for (u32 position = from; position < to; position += 8) {
    const u64 difference = a.word_at(position) ^ b.word_at(position);
    if (difference) return min(position + (__ffsll(difference) - 1) / 8, to);
  }
  return to;
}

DEVICE u64 reverse_bytes(u64 word) {
  return u64(__byte_perm(u32(word), 0, 0x0123)) << 32 | __byte_perm(u32(word >> 32), 0, 0x0123);
}
