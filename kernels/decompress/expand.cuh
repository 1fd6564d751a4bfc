// The last step of Snappy, of zstd and of Parquet's shared prefixes: a block writes the bytes that a list of
// literals and matches stands for.
//
// Elements are only a few bytes long, so a thread takes an output byte and not an element. A round writes
// MAP_THREADS bytes. A match that reaches back within its own round follows links in shared memory.
#pragma once

#include "../primitives/values.cuh"

// One compressed input, and where its bytes go. Both sizes are below 2^31.
struct PackedFrame {
  const u8* in;
  u8* out;
  u32 in_size;
  u32 out_size;
  u32 first_block;  // Of zstd's blocks.
  u32 block_count;
};

constexpr u32 IS_MATCH = 1u << 31;
// A Snappy element takes at least two bytes of a tile.
constexpr u32 MAX_ELEMENTS = MAP_THREADS * SNAPPY_STRETCH_BYTES / 2;

// Lives in shared memory.
struct Elements {
  u32 starts[MAX_ELEMENTS + 1];  // In the output, strictly ascending. After the last stands its end.
  u32 sources[MAX_ELEMENTS];     // A position among the literals, or IS_MATCH and a distance.

  DEVICE void set(u32 index, u32 start, u32 source) {
    starts[index] = start;
    sources[index] = source;
  }
};

DEVICE bool is_valid_match(u32 distance, u32 start) { return distance > 0 && distance <= start; }

// Lives in shared memory.
class Expander {
 public:
  // The caller has checked every element, and has passed a barrier since it listed them. When this returns,
  // the whole block sees the output, and may overwrite the list.
  DEVICE void run(const Elements& elements, u32 count, const u8* literals, u8* out) {
    const u32 begin = elements.starts[0], end = elements.starts[count];
    for (u32 slab = begin; slab < end; slab += SLAB_BYTES) {
      mark_starts(elements, count, slab + threadIdx.x * WARP_LANES);
      __syncthreads();
      for (u32 round = slab; round < min(end, slab + SLAB_BYTES); round += MAP_THREADS) {
        const u32 position = round + threadIdx.x, word = (position - slab) / WARP_LANES;
        u32 cell = KNOWN;
        if (position < end) {
          const u32 element = owners[word] + __popc(marks[word] & (2 * lanes_below() + 1));
          cell = cell_of(elements.starts[element], elements.sources[element], round, literals, out);
        }
        cells[threadIdx.x] = cell;
        __syncthreads();
        // Each link points to a lower thread, so the chain ends.
        while (!(cell & KNOWN)) cell = cells[cell];
        if (position < end) out[position] = cell;
        __syncthreads();
      }
    }
    if (begin == end) __syncthreads();
  }

 private:
  static constexpr u32 SLAB_BYTES = MAP_THREADS * WARP_LANES;
  static constexpr u32 KNOWN = 1u << 31;

  DEVICE void mark_starts(const Elements& elements, u32 count, u32 first) {
    u32 next = partition_point(1, count, [&](u32 element) { return elements.starts[element] <= first; });
    owners[threadIdx.x] = next - 1;
    u32 bits = 0;
    for (; next < count && elements.starts[next] < first + WARP_LANES; ++next) {
      bits |= 1u << (elements.starts[next] - first);
    }
    marks[threadIdx.x] = bits;
  }

  DEVICE static u32 cell_of(u32 start, u32 source, u32 round, const u8* literals, const u8* out) {
    const u32 index = round + threadIdx.x - start;
    if (!(source & IS_MATCH)) return KNOWN | literals[source + index];
    // A match that overlaps itself repeats the bytes before it. Going straight to those keeps chains short.
    const u32 distance = source & ~IS_MATCH;
    const u32 from = start - distance + (index < distance ? index : index % distance);
    return from < round ? KNOWN | out[from] : from - round;
  }

  // For each 32 bytes of a slab: the element of the first, and a bit for each later one that starts an element.
  u32 owners[MAP_THREADS];
  u32 marks[MAP_THREADS];
  // For each byte of a round: KNOWN and its value, or the thread that has the same value.
  u32 cells[MAP_THREADS];
};

struct UnpackArgs {
  const PackedFrame* frames;  // One a block.
  u32* is_corrupt;
};

// For bytes that are stored as they are, and have to outlive their upload.
KERNEL(copy_frames, UnpackArgs, MAP_THREADS) {
  const PackedFrame frame = args.frames[blockIdx.x];
  const Bytes in{frame.in, frame.in_size};
  // The output is aligned, and has room for its last word.
  for (u32 word = threadIdx.x; word * 8 < in.length; word += MAP_THREADS) {
    reinterpret_cast<u64*>(frame.out)[word] = in.word_at(word * 8);
  }
}
