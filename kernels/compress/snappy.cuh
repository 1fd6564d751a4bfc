// Writes literals and matches as Snappy's elements. Each is whole bytes, so a thread writes its stretch alone.
#pragma once

#include "matches.cuh"

struct SnappyArgs {
  Matches matches;
  u8* out;          // Twice as large as the data, which is more than any stretch can grow.
  u32* out_size;    // Zeroed. Blocks take their room in the order in which they finish...
  Segment* places;  // ...and say here which they got.
};

// Passes each byte of the calling thread's elements to `put`.
template <typename Put>
DEVICE void put_snappy_elements(const Matches& matches, Put put) {
  constexpr u32 SHORT_COPY = 1, COPY = 2, MAX_COPY_BYTES = 64, LENGTH_IN_ONE_BYTE = 60, LENGTH_IN_TWO_BYTES = 61;
  matches.for_each([&](Bytes literals, Match match) {
    if (literals.length > 0) {
      const u32 length = literals.length - 1;
      put((length < LENGTH_IN_ONE_BYTE ? length : length < 256 ? LENGTH_IN_ONE_BYTE : LENGTH_IN_TWO_BYTES) << 2);
      if (length >= LENGTH_IN_ONE_BYTE) put(length);
      if (length >= 256) put(length >> 8);
      for (u32 byte = 0; byte < literals.length; ++byte) put(literals.data[byte]);
    }
    for (u32 rest = match.length, length; rest > 0; rest -= length) {
      length = min(rest, MAX_COPY_BYTES);
      const bool is_short = length >= 4 && length < 12 && match.offset < 2048;
      put(is_short ? SHORT_COPY | (length - 4) << 2 | match.offset >> 8 << 5 : COPY | (length - 1) << 2);
      put(match.offset);
      if (!is_short) put(match.offset >> 8);
    }
  });
}

struct SnappyPlace {
  BlockScan<u32, MAP_THREADS> sizes;
  u32 start;
};

KERNEL(write_snappy, SnappyArgs, MAP_THREADS) {
  BLOCK_SHARED(SnappyPlace, place);
  u32 size = 0;
  put_snappy_elements(args.matches, [&](u32) { ++size; });
  const Prefix<u32> sizes = place.sizes.sum(size);
  if (threadIdx.x == 0) {
    place.start = atomicAdd(args.out_size, sizes.total);
    args.places[blockIdx.x] = {place.start, place.start + sizes.total};
  }
  __syncthreads();
  u8* next = args.out + place.start + sizes.before;
  put_snappy_elements(args.matches, [&](u32 byte) { *next++ = u8(byte); });
}
