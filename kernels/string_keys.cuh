// Sorts strings of any length a few bytes a round. A run may first skip the prefix that all its
// rows share. Such a round splits the run or finishes it, however long its strings are.
#pragma once

#include "alphabet.cuh"
#include "ties.cuh"

struct StringRoundArgs {
  TiedRows tied;
  Words out;
  const String* strings;
  u32* run_prefix;  // [runs] Length of the prefix common to the run. Starts as all ones. May be null.
  u32* known;       // [slots] Length known to be common to the slot's run from the rounds before.
  u32 helpers;      // Threads that share the comparison of two strings.
  u32 window;       // Bytes that this round sorts on.
  u32 descending;
  u32 base;           // One more than the alphabet has bytes.
  Alphabet alphabet;  // Has every byte of the strings.
};

// A run's common prefix is the shortest that two neighbours in it have.
//
// `run_prefix` only falls, and never below its final value. So a stale read costs time, never the
// result, and a thread may stop at whatever value it sees.
KERNEL(find_run_prefixes, StringRoundArgs, MAP_THREADS) {
  for_each_item(args.tied.count * args.helpers, [&](u32 task) {
    const u32 index = task / args.helpers;
    const u32 run = args.tied.run(index);
    if (index == 0 || args.tied.run(index - 1) != run) return;

    u32* prefix = args.run_prefix + run;
    u32 from = args.known[args.tied.slot(index)] + task % args.helpers * PREFIX_SPAN_BYTES;
    if (from >= load_relaxed(prefix)) return;

    const Bytes a = Bytes::of(args.strings + args.tied.row(index - 1));
    const Bytes b = Bytes::of(args.strings + args.tied.row(index));
    u32 common = min(a.length, b.length);
    for (; from < min(common, load_relaxed(prefix)); from += args.helpers * PREFIX_SPAN_BYTES) {
      const u32 to = min(from + PREFIX_SPAN_BYTES, common);
      const u32 difference = first_difference(a, b, from, to);
      if (difference < to) common = difference;
    }
    if (common < load_relaxed(prefix)) atomicMin(prefix, common);
  });
}

struct ByteDigits {
  u16 of_byte[256];
};

// The key is the window after the run's prefix as a number in `base`, and then a bit that says whether the
// string goes on. The alphabet's bytes are the digits from 1 up, and 0 pads, so "a" comes before "a\0".
KERNEL(pack_strings, StringRoundArgs, MAP_THREADS) {
  static_assert(MAP_THREADS == 256, "each thread finds the digit of one byte");
  BLOCK_SHARED(ByteDigits, digits);
  digits.of_byte[threadIdx.x] = u16(1 + args.alphabet.count_below(threadIdx.x));
  __syncthreads();

  const u64 flip = args.descending ? ~0ull >> (64 - args.out.key_bits) : 0;
  for_each_item_rolled(args.tied.count, [&](u32 index) {
    const u32 row = args.tied.row(index);
    const u32 run = args.tied.run(index);
    u32& known = args.known[args.tied.slot(index)];
    const u32 prefix = args.run_prefix ? args.run_prefix[run] : known;
    const Bytes string = Bytes::of(args.strings + row);
    const u32 end = prefix + args.window;
    u64 number = 0;
    string.for_each_byte(prefix, min(end, string.length),
                         [&](u32 byte) { number = number * args.base + digits.of_byte[byte]; });
    for (u32 padding = string.length; padding < end; ++padding) number *= args.base;
    args.out.store(index, run, (number << 1 | (string.length > end)) ^ flip, row);
    known = end;
  });
}
