// Sorts segments into lists by their length, so that each list can go to the sort that suits it.
#pragma once

#include "bitonic_sort.cuh"
#include "radix_sort.cuh"

// Class c holds the segments that a bitonic group of 2^c threads sorts.
static_assert(1u << (SIZE_CLASSES - 1) == BITONIC_THREADS);

struct SegmentCounts {
  u64 tiled;  // Segments in the high half, and their tiles in the low half.
  u32 in_class[SIZE_CLASSES];
  u32 bad_offsets;
};

// Each list has room for as many segments as can be of its class.
struct SegmentLists {
  Segment* classes[SIZE_CLASSES];
  TiledSegment* tiled;
  SegmentCounts* counts;  // Zeroed.

  DEVICE static u32 class_of(Segment segment) { return 32 - __clz((segment.length() - 1) / BITONIC_ITEMS); }

  template <typename Key>
  DEVICE void push(Segment segment) const {
    if (segment.length() <= BITONIC_TILE) {
      const u32 size_class = class_of(segment);
      classes[size_class][atomicAdd(&counts->in_class[size_class], 1u)] = segment;
      return;
    }
    // One atomic hands out both numbers, so that the first tiles ascend along the list.
    const u32 tiles = (segment.length() + RADIX_TILE<Key> - 1) / RADIX_TILE<Key>;
    const u64 before = atomicAdd(&counts->tiled, 1ull << 32 | tiles);
    tiled[before >> 32] = {segment.begin, segment.end, u32(before)};
  }
};

struct ClassifyArgs {
  SegmentLists lists;
  const u32* offsets;  // [segments + 1]
  u32 segments;
  u32 keys;
};

KERNEL(check_offsets, ClassifyArgs, MAP_THREADS) {
  for_each_item(args.segments + 1, [&](u32 index) {
    const u32 next = index < args.segments ? args.offsets[index + 1] : args.keys;
    if (args.offsets[index] > next) atomicOr(&args.lists.counts->bad_offsets, 1u);
  });
}

struct ClassCursors {
  u32 next[SIZE_CLASSES];
};

// A block takes its room in each list at once. That spares the counters, and keeps neighbouring
// segments together in the lists.
template <typename Key>
DEVICE void classify_segments(const ClassifyArgs& args) {
  BLOCK_SHARED(ClassCursors, cursors);
  const SegmentLists& lists = args.lists;
  if (lists.counts->bad_offsets) return;
  const auto for_each_segment = [&](auto on_chip, auto tiled) {
    for_each_item(args.segments, [&](u32 index) {
      const Segment segment{args.offsets[index], args.offsets[index + 1]};
      if (segment.length() > BITONIC_TILE) tiled(segment);
      else if (segment.length() > 1) on_chip(segment, SegmentLists::class_of(segment));
    });
  };

  if (threadIdx.x < SIZE_CLASSES) cursors.next[threadIdx.x] = 0;
  __syncthreads();
  for_each_segment([&](Segment, u32 size_class) { atomicAdd(&cursors.next[size_class], 1u); },
                   [&](Segment segment) { lists.push<Key>(segment); });
  __syncthreads();
  if (threadIdx.x < SIZE_CLASSES && cursors.next[threadIdx.x] > 0) {
    cursors.next[threadIdx.x] = atomicAdd(&lists.counts->in_class[threadIdx.x], cursors.next[threadIdx.x]);
  }
  __syncthreads();
  for_each_segment(
      [&](Segment segment, u32 size_class) {
        lists.classes[size_class][atomicAdd(&cursors.next[size_class], 1u)] = segment;
      },
      [](Segment) {});
}
KERNEL_FOR_KEYS(classify_segments, ClassifyArgs, MAP_THREADS)
