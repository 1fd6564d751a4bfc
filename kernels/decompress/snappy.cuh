// Decompresses Snappy's raw format, a block for each frame and a tile of input at a time.
//
// Where an element starts depends on all before it. So each thread first finds, for every byte of its stretch,
// where a walk from that byte would leave the stretch. One thread then needs only a step for each stretch.
#pragma once

#include "expand.cuh"

constexpr u32 SNAPPY_TILE_BYTES = MAP_THREADS * SNAPPY_STRETCH_BYTES;
constexpr u32 SNAPPY_MAX_HEAD_BYTES = 5;

struct SnappyElement {
  u32 head;    // The tag, and the length or distance after it.
  u32 length;  // Of its output.
  u32 distance;
  bool is_literal;

  DEVICE static SnappyElement at(const u8* bytes) {
    const u32 tag = bytes[0], kind = tag & 3, high = tag >> 2;
    if (kind == 0 && high < 60) return {1, high + 1, 0, true};
    if (kind == 1) return {2, 4 + (high & 7), (tag >> 5) << 8 | bytes[1], false};
    if (kind == 2) return {3, high + 1, u32(bytes[2]) << 8 | bytes[1], false};
    const u32 number = u32(bytes[4]) << 24 | u32(bytes[3]) << 16 | u32(bytes[2]) << 8 | bytes[1];
    if (kind == 3) return {5, high + 1, number, false};
    // No frame is as long as this cap, which keeps sums from wrapping.
    const u32 length_bytes = high - 59;
    return {1 + length_bytes, min(number & ~0u >> (32 - 8 * length_bytes), MAX_FRAME_BYTES) + 1, 0, true};
  }

  DEVICE u32 size() const { return head + (is_literal ? length : 0); }
};

struct SnappyTile {
  u8 bytes[SNAPPY_TILE_BYTES + SNAPPY_MAX_HEAD_BYTES];
  u16 entries[MAP_THREADS];  // The first element of each stretch, or the tile's end if none starts there.
  union {
    u16 exits[SNAPPY_TILE_BYTES];
    Elements elements;
  };
  BlockScan<u64, MAP_THREADS> scan;
  Expander expander;
  u32 consumed;
  u32 is_corrupt;

  // Returns where this thread's first element starts. `bytes` is loaded, and has `size` bytes of the input.
  DEVICE u32 find_entry(u32 size) {
    const u32 begin = threadIdx.x * SNAPPY_STRETCH_BYTES, end = begin + SNAPPY_STRETCH_BYTES;
    for (u32 at = end; at-- > begin;) {
      const u32 next = at + SnappyElement::at(bytes + at).size();
      exits[at] = next < end ? exits[next] : min(next, SNAPPY_TILE_BYTES);
    }
    entries[threadIdx.x] = SNAPPY_TILE_BYTES;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (u32 at = 0; at < size; at = exits[at]) entries[at / SNAPPY_STRETCH_BYTES] = at;
    }
    __syncthreads();
    return entries[threadIdx.x];
  }

  template <typename Visit>
  DEVICE void for_each_element(u32 entry, u32 size, Visit visit) const {
    const u32 end = min((threadIdx.x + 1) * SNAPPY_STRETCH_BYTES, size);
    for (u32 at = entry; at < end;) {
      const SnappyElement element = SnappyElement::at(bytes + at);
      visit(at, element);
      at += element.size();
    }
  }
};

// The frame's input starts after its length, which the host has read.
DEVICE bool unpack_snappy(SnappyTile& tile, const PackedFrame& frame) {
  if (threadIdx.x == 0) tile.is_corrupt = 0;
  u32 produced = 0;
  for (u32 consumed = 0; consumed < frame.in_size;) {
    const u32 left = frame.in_size - consumed, size = min(left, SNAPPY_TILE_BYTES);
    for (u32 at = threadIdx.x; at < sizeof(tile.bytes); at += MAP_THREADS) {
      tile.bytes[at] = at < left ? frame.in[consumed + at] : 0;
    }
    __syncthreads();
    const u32 entry = tile.find_entry(size);

    // Elements in the high half, and their bytes in the low one.
    u64 tally = 0;
    tile.for_each_element(entry, size, [&](u32, SnappyElement element) { tally += 1ull << 32 | element.length; });
    const Prefix<u64> prefix = tile.scan.sum(tally);
    const u32 count = prefix.total >> 32, end = produced + u32(prefix.total);

    u32 index = prefix.before >> 32, start = produced + u32(prefix.before);
    tile.for_each_element(entry, size, [&](u32 at, SnappyElement element) {
      const u32 next = at + element.size();
      if (next > left || !(element.is_literal || is_valid_match(element.distance, start))) {
        atomicOr(&tile.is_corrupt, 1u);
      }
      if (next >= size) tile.consumed = consumed + next;
      tile.elements.set(index++, start,
                        element.is_literal ? consumed + at + element.head : IS_MATCH | element.distance);
      start += element.length;
    });
    if (threadIdx.x == 0) tile.elements.starts[count] = end;
    __syncthreads();
    if (tile.is_corrupt || end > frame.out_size) return false;

    consumed = tile.consumed;
    produced = end;
    tile.expander.run(tile.elements, count, frame.in, frame.out);
  }
  return produced == frame.out_size;
}

KERNEL(unpack_snappy_frames, UnpackArgs, MAP_THREADS) {
  BLOCK_SHARED(SnappyTile, tile);
  const PackedFrame frame = args.frames[blockIdx.x];
  if (!unpack_snappy(tile, frame) && threadIdx.x == 0) atomicOr(args.is_corrupt, 1u);
}
