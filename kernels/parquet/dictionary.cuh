// Numbers a chunk's distinct values in the order in which they first occur, as a sequential writer does.
// So the result does not depend on which thread comes first.
#pragma once

#include "../bit_index.cuh"
#include "plain.cuh"

constexpr u32 EMPTY_BUCKET = ~0u;

struct DictionaryArgs {
  PlainValues values;
  u32* buckets;  // A hash table of indices of values, at most half full.
  u32* ids;      // By value: first its bucket, and in the end its number.
  u32* first_bits;
  BitIndex firsts;  // The same bits, once they are counted.
  u32 bucket_mask;
  u32 longest;  // No longer value fits the dictionary, so none is read.
};

DEVICE u32 hash_of(Bytes value) {
  constexpr u64 GOLDEN_RATIO = 0x9e3779b97f4a7c15;
  u64 hash = value.length;
  for (u32 position = 0; position < value.length; position += 8) {
    hash = (hash ^ value.word_at(position)) * GOLDEN_RATIO;
    hash ^= hash >> 32;
  }
  return u32(hash * GOLDEN_RATIO >> 32);
}

// Leaves the lowest index of each distinct value in a bucket.
//
// Invariant: a bucket that is not empty only ever changes to a lower index of an equal value. So equal values
// probe the same buckets with the same outcome, and end in one. No thread waits for another.
KERNEL(insert_values, DictionaryArgs, MAP_THREADS) {
  for_each_item_rolled(args.values.count, [&](u32 index) {
    const Bytes value = args.values.at(index);
    if (value.length > args.longest) {
      args.ids[index] = EMPTY_BUCKET;
      return;
    }
    for (u32 probe = hash_of(value);; ++probe) {
      u32* bucket = args.buckets + (probe & args.bucket_mask);
      // Looking first spares a column of few values a million atomics on the same addresses.
      u32 holder = load_relaxed(bucket);
      if (holder == EMPTY_BUCKET) holder = atomicCAS(bucket, EMPTY_BUCKET, index);
      if (holder != EMPTY_BUCKET) {
        const Bytes held = args.values.at(holder);
        if (held.length != value.length || first_difference(held, value, 0, value.length) < value.length) continue;
        if (index < holder) atomicMin(bucket, index);
      }
      args.ids[index] = probe & args.bucket_mask;
      return;
    }
  });
}

DEVICE u32 first_occurrence(const DictionaryArgs& args, u32 index) {
  return args.ids[index] == EMPTY_BUCKET ? index : args.buckets[args.ids[index]];
}

KERNEL(mark_first_occurrences, DictionaryArgs, MAP_THREADS) {
  write_bitmap_tile(blockIdx.x, args.values.count, args.first_bits,
                    [&](u32 index) { return first_occurrence(args, index) == index; });
}

KERNEL(number_values, DictionaryArgs, MAP_THREADS) {
  for_each_item(args.values.count,
                [&](u32 index) { args.ids[index] = args.firsts.rank(first_occurrence(args, index)); });
}
