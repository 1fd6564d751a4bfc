// Joins the strings of each group's members. A separator follows every member, and a group's text ends before its last
// one.
#pragma once

#include "../window/rows.cuh"

struct TextArgs {
  const u32* order;
  BitIndex groups;
  BitIndex members;
  const String* strings;  // By row.
  const u8* separator;
  u64* offsets;  // [member_count + 1] Where each member starts in the heap.
  u64* heap;
  String* out;
  u32* out_validity;
  u64* longest;  // Zeroed. It only rises.
  u32 separator_bytes;
  u32 member_count;
  u32 group_count;
};

DEVICE Bytes string_of_member(const TextArgs& args, u32 member) {
  return Bytes::of(args.strings + args.order[args.members.select(member)]);
}

// A scan turns the lengths into the offsets.
KERNEL(measure_members, TextArgs, MAP_THREADS) {
  for_each_item(args.member_count + 1, [&](u32 member) {
    const bool exists = member < args.member_count;
    args.offsets[member] = exists ? u64(string_of_member(args, member).length) + args.separator_bytes : 0;
  });
}

// Work is divided by position in the heap, eight bytes an item, so one huge string costs no more than many.
KERNEL(join_members, TextArgs, MAP_THREADS) {
  const u64 end = args.offsets[args.member_count];
  const auto member_holding = [&](u64 position, u32 from) {
    return partition_point(from + 1, args.member_count, [&](u32 next) { return args.offsets[next] <= position; }) - 1;
  };
  const Bytes separator{args.separator, args.separator_bytes};

  for_each_item((end + 7) / 8, [&](u64 item) {
    const u64 first = item * 8, stop = min(first + 8, end);
    u64 word = 0;
    u32 member = member_holding(first, 0);
    for (u64 position = first; position < stop;) {
      if (args.offsets[member + 1] <= position) ++member;
      if (args.offsets[member + 1] <= position) member = member_holding(position, member);
      const Bytes string = string_of_member(args, member);
      const u32 within = position - args.offsets[member];
      const bool is_in_string = within < string.length;
      word |= (is_in_string ? string.word_at(within) : separator.word_at(within - string.length))
              << 8 * (position - first);
      position = is_in_string ? args.offsets[member] + string.length : args.offsets[member + 1];
    }
    args.heap[item] = word;
  });
}

// If `longest` shows that a length has not fitted, the host discards the result.
KERNEL(write_texts, TextArgs, MAP_THREADS) {
  for_each_item(args.group_count, [&](u32 group) {
    const Segment members = ranks_within(args.members, nth_group(args.groups, group));
    if (members.length() == 0) set_null(args.out_validity, group);
    const u64 start = args.offsets[members.begin];
    const u64 length = members.length() == 0 ? 0 : args.offsets[members.end] - start - args.separator_bytes;
    if (length > load_relaxed(args.longest)) atomicMax(args.longest, length);
    args.out[group] = string_of({reinterpret_cast<const u8*>(args.heap) + start, u32(length)});
  });
}
