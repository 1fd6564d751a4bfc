// The byte values that a column's strings use. Text, identifiers and URLs use few of the 256, so a word
// holds more of their bytes if each is replaced by its rank among those.
#pragma once

#include "primitives/values.cuh"

// A bit for each byte value.
struct Alphabet {
  u32 words[ALPHABET_WORDS];

  DEVICE u32 count_below(u32 byte) const {
    u32 count = __popc(words[byte / 32] & ((1u << byte % 32) - 1));
    for (u32 word = 0; word < byte / 32; ++word) count += __popc(words[word]);
    return count;
  }
};

struct AlphabetArgs {
  const String* strings;
  Alphabet* used;  // Zeroed.
  u32 rows;
};

// A column for each thread, since registers cannot be indexed. No two threads of a warp share a bank.
struct ThreadAlphabets {
  u32 words[ALPHABET_WORDS][MAP_THREADS];
};

KERNEL(find_alphabet, AlphabetArgs, MAP_THREADS) {
  BLOCK_SHARED(ThreadAlphabets, seen);
  for (u32 word = 0; word < ALPHABET_WORDS; ++word) seen.words[word][threadIdx.x] = 0;
  for_each_item_looping(args.rows, [&](u32 row) {
    const Bytes string = Bytes::of(args.strings + row);
    string.for_each_byte(0, string.length, [&](u32 byte) { seen.words[byte / 32][threadIdx.x] |= 1u << byte % 32; });
  });
  for (u32 word = 0; word < ALPHABET_WORDS; ++word) {
    const u32 bits = warp_reduce(seen.words[word][threadIdx.x], [](u32 a, u32 b) { return a | b; });
    if (lane_index() == 0 && bits != 0) atomicOr(&args.used->words[word], bits);
  }
}
