// Sorts short segments on chip with a bitonic network: in one thread's registers, in a warp, or in a block.
//
// A group of 1 to BITONIC_THREADS threads sorts one segment, and a block holds as many groups as fit.
// A network is not stable by itself, so each key carries its index, which breaks ties. Lengths that
// are no power of two are padded with items that come after all real ones.
#pragma once

#include "primitives/pairs.cuh"

constexpr u32 BITONIC_TILE = BITONIC_THREADS * BITONIC_ITEMS;

struct BitonicArgs {
  Pairs in;
  Pairs out;                // May be `in`: a block reads all of its segments before it writes.
  const Segment* segments;  // Null cuts `count` keys into segments that each fill a group.
  u32 count;                // Of segments, or of keys if there is no list.
  u32 group_bits;           // A group has 2^group_bits threads.
};

template <typename Key>
struct Indexed {
  Key key;
  u32 index;

  // One wide comparison compiles to a chain without branches.
  DEVICE bool operator<(Indexed other) const {
    if constexpr (sizeof(Key) == 4) return (u64(key) << 32 | index) < (u64(other.key) << 32 | other.index);
    else return (__uint128_t(key) << 32 | index) < (__uint128_t(other.key) << 32 | other.index);
  }
};

template <typename Key>
class BitonicTile {
 public:
  static constexpr u32 ITEMS = BITONIC_ITEMS;
  static constexpr u32 PADDED_TILE = BITONIC_TILE + BITONIC_TILE / WARP_LANES;

  struct Shared {
    Key keys[PADDED_TILE];
    u16 indices[PADDED_TILE];
    Segment segments[BITONIC_THREADS];
  };

  DEVICE BitonicTile(const BitonicArgs& args, Shared& shared)
      : args(args), shared(shared), group_size(1u << args.group_bits), member(threadIdx.x % group_size) {}

  DEVICE void sort() {
    load();
    sort_in_thread();
    for (u32 width = 2; width <= group_size; width *= 2) {
      // Comparing with the mirror image first lets both halves be ascending.
      exchange<true>(width - 1, member & width / 2);
      for (u32 distance = width / 4; distance > 0; distance /= 2) exchange<false>(distance, member & distance);
      merge_in_thread<ITEMS / 2>();
    }
    store();
  }

 private:
  using Item = Indexed<Key>;

  const BitonicArgs& args;
  Shared& shared;
  const u32 group_size, member;
  Item items[ITEMS];  // Places [member * ITEMS, (member + 1) * ITEMS) of the group's sequence.

  DEVICE static u32 padded(u32 slot) { return slot + slot / WARP_LANES; }
  DEVICE Item staged(u32 at) const { return {shared.keys[at], shared.indices[at]}; }

  DEVICE void stage(u32 at, Item item) {
    shared.keys[at] = item.key;
    shared.indices[at] = u16(item.index);
  }

  DEVICE Segment find_segment(u32 group) const {
    const u32 number = blockIdx.x * (BITONIC_THREADS >> args.group_bits) + group;
    if (args.segments) return number < args.count ? args.segments[number] : Segment{0, 0};
    const u32 begin = min(number * group_size * ITEMS, args.count);
    return {begin, min(begin + group_size * ITEMS, args.count)};
  }

  // The network takes its input in any order, so neighbours load neighbouring keys.
  DEVICE void load() {
    const u32 group = threadIdx.x >> args.group_bits;
    const Segment segment = find_segment(group);
    if (member == 0) shared.segments[group] = segment;
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 index = item * group_size + member;
      items[item] = {index < segment.length() ? args.in.keys_as<Key>()[segment.begin + index] : ~Key(0), index};
    }
  }

  // Orders each item with the one whose place differs from its own in the bits of `mask`.
  DEVICE void order_pairs(u32 mask) {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      if (item > (item ^ mask)) continue;
      const Item low = items[item], high = items[item ^ mask];
      const bool swap = high < low;
      items[item] = swap ? high : low;
      items[item ^ mask] = swap ? low : high;
    }
  }

  template <u32 DISTANCE>
  DEVICE void merge_in_thread() {
    if constexpr (DISTANCE > 0) {
      order_pairs(DISTANCE);
      merge_in_thread<DISTANCE / 2>();
    }
  }

  template <u32 WIDTH = 2>
  DEVICE void sort_in_thread() {
    if constexpr (WIDTH <= ITEMS) {
      order_pairs(WIDTH - 1);
      merge_in_thread<WIDTH / 4>();
      sort_in_thread<WIDTH * 2>();
    }
  }

  DEVICE void keep(u32 item, Item other, bool larger) {
    if ((other < items[item]) != larger) items[item] = other;
  }

  // Compares with the thread whose index differs in the bits of `mask`, and keeps the smaller or larger items.
  template <bool MIRRORED>
  DEVICE void exchange(u32 mask, bool larger) {
    if (mask < WARP_LANES) {
      const auto theirs = [&](u32 item) -> Item {
        return {__shfl_xor_sync(ALL_LANES, items[item].key, mask), __shfl_xor_sync(ALL_LANES, items[item].index, mask)};
      };
#pragma unroll
      for (u32 item = 0; item < ITEMS / 2; ++item) {
        const u32 twin = ITEMS - 1 - item;
        const Item first = theirs(item), last = theirs(twin);
        keep(item, MIRRORED ? last : first, larger);
        keep(twin, MIRRORED ? first : last, larger);
      }
      return;
    }

#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) stage(item * BITONIC_THREADS + threadIdx.x, items[item]);
    __syncthreads();
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      keep(item, staged((MIRRORED ? ITEMS - 1 - item : item) * BITONIC_THREADS + (threadIdx.x ^ mask)), larger);
    }
    __syncthreads();
  }

  // Goes through shared memory, so that neighbours write neighbouring places.
  DEVICE void store() {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) stage(padded(threadIdx.x * ITEMS + item), items[item]);
    __syncthreads();

    u32 values[ITEMS];
    for_each_place([&](u32 item, u32 at, u32 begin, u32) { values[item] = args.in.value(begin + shared.indices[at]); });
    __syncthreads();
    for_each_place(
        [&](u32 item, u32 at, u32 begin, u32 place) { args.out.store(begin + place, shared.keys[at], values[item]); });
  }

  template <typename Visit>
  DEVICE void for_each_place(Visit visit) const {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 slot = item * BITONIC_THREADS + threadIdx.x;
      const Segment segment = shared.segments[slot / ITEMS >> args.group_bits];
      const u32 place = slot & (group_size * ITEMS - 1);
      if (place < segment.length()) visit(item, padded(slot), segment.begin, place);
    }
  }
};

template <typename Key>
DEVICE void bitonic_sort(const BitonicArgs& args) {
  BLOCK_SHARED(typename BitonicTile<Key>::Shared, shared);
  BitonicTile<Key>(args, shared).sort();
}
KERNEL_FOR_KEYS(bitonic_sort, BitonicArgs, BITONIC_THREADS, BITONIC_MIN_BLOCKS)
