// A bitmap that answers two questions in constant time: how many bits are set before a position
// (rank), and where the nth set bit is (select).
#pragma once

#include "primitives/values.cuh"

struct BitIndex {
  const u32* words;      // Null if all bits are set. There is a word for the position after the last bit.
  const u64* before;     // By word, the set bits in the words before it.
  const u32* positions;  // Of the set bits, and then the number of all bits.

  DEVICE bool has(u32 position) const { return is_valid(words, position); }

  DEVICE u32 rank(u32 position) const {
    if (!words) return position;
    return u32(before[position / 32]) + __popc(words[position / 32] & ((1u << position % 32) - 1));
  }

  DEVICE u32 select(u32 n) const { return words ? positions[n] : n; }
};

struct BitIndexArgs {
  const u32* words;
  u64* before;
  u32* positions;
  u32 bits;
};

// Writes the set bits of each word, and a zero after them. A scan turns those into `before`.
KERNEL(count_set_bits, BitIndexArgs, MAP_THREADS) {
  const u32 words = (args.bits + 31) / 32;
  for_each_item(words + 1, [&](u32 word) { args.before[word] = word < words ? __popc(args.words[word]) : 0; });
}

KERNEL(list_set_bits, BitIndexArgs, MAP_THREADS) {
  const BitIndex index{args.words, args.before, args.positions};
  for_each_item(args.bits + 1, [&](u32 position) {
    if (position == args.bits || bit_at(args.words, position)) args.positions[index.rank(position)] = position;
  });
}
