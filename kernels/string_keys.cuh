// Sorts strings of any length a few bytes a round. A run may first skip the prefix that all its
// rows share. Such a round splits the run or finishes it, however long its strings are.
#pragma once

#include "primitives/values.cuh"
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

// The key is the window after the run's prefix, padded with zeros, and then the bytes that remain,
// capped at `window + 1`. That count tells "a" from "a\0", and the cap says that the string goes on.
KERNEL(pack_strings, StringRoundArgs, MAP_THREADS) {
  const u32 length_bits = args.out.key_bits - 8 * args.window;
  const u64 flip = args.descending ? ~0ull >> (64 - args.out.key_bits) : 0;
  for_each_item(args.tied.count, [&](u32 index) {
    const u32 row = args.tied.row(index);
    const u32 run = args.tied.run(index);
    u32& known = args.known[args.tied.slot(index)];
    const u32 prefix = args.run_prefix ? args.run_prefix[run] : known;
    const Bytes string = Bytes::of(args.strings + row);
    const u64 window = reverse_bytes(string.word_at(prefix)) >> (64 - 8 * args.window);
    const u32 remaining = min(string.length - prefix, args.window + 1);
    args.out.store(index, run, (window << length_bits | remaining) ^ flip, row);
    known = prefix + args.window;
  });
}
