// Cuts a column chunk into data pages, and encodes the levels and the packed values of each.
#pragma once

#include "../bit_index.cuh"
#include "plain.cuh"
#include "run_length.cuh"

// A page ends where the next starts. After the last comes one that only says so.
struct DataPage {
  u64 plain_start;  // In the PLAIN encoding of all values.
  u64 levels_start;
  u64 packed_start;
  u32 first_row;
  u32 first_value;
  u32 bit_width;  // Of its packed values. With 0, they are PLAIN.
  u32 levels_bytes;
  u32 packed_bytes;
  u32 bound_flags;
};

struct PageArgs {
  PlainValues values;
  BitIndex defined;  // The rows that are not null.
  BitIndex firsts;   // The values that add an entry to the dictionary.
  const u32* ids;    // By value, its entry. Without them, packed values are booleans.
  DataPage* pages;
  u32* page_count;
  u8* levels;  // Null if the column cannot have nulls.
  u8* packed;
  u32 rows;
  u32 packed_values;  // So many of the first values are packed...
  u32 max_bit_width;  // ...in at most so many bits.
  u32 max_rows;
  u32 max_bytes;
};

// Room for the longest encoding of each page before this one. See `RunLengthEncoder::put_all`.
DEVICE u64 room_before(u32 page, u32 first_item, u32 width) {
  return (u64(first_item / PACKED_GROUP) + page) * (width + 1);
}

// The end of the values that fit a page from `first` on, which is at least one. `last` is as far as its rows go.
DEVICE u32 end_by_bytes(const PageArgs& args, u32 first, u32 last) {
  if (first < args.packed_values) {
    const u64 fitting = max(u64(args.max_bytes) * 8 / args.max_bit_width, u64(1));
    return u32(min(first + fitting, u64(min(last, args.packed_values))));
  }
  const u64 limit = args.values.offset(first) + args.max_bytes;
  if (args.values.offset(last) <= limit) return last;
  return partition_point(first + 1, last, [&](u32 index) { return args.values.offset(index + 1) <= limit; });
}

// Each page depends on the one before, and a chunk has some dozens, so this is the work of one thread.
KERNEL(plan_pages, PageArgs, WARP_LANES) {
  if (threadIdx.x > 0) return;
  for (u32 page = 0, row = 0;; ++page) {
    const u32 first = args.defined.rank(row);
    args.pages[page] = {args.values.offset(first),
                        room_before(page, row, 1),
                        room_before(page, min(first, args.packed_values), args.max_bit_width),
                        row,
                        first,
                        0,
                        0,
                        0,
                        0};
    if (row == args.rows) {
      *args.page_count = page;
      return;
    }

    row += min(args.max_rows, args.rows - row);
    const u32 last = args.defined.rank(row), end = end_by_bytes(args, first, last);
    if (end < last) row = args.defined.select(end);
    // Nulls after the last value keep its encoding, so that readers see a chunk that is all in the dictionary.
    if (args.packed_values > 0 && end <= args.packed_values &&
        (first < args.packed_values || end == args.values.count)) {
      const u32 entries = args.ids ? args.firsts.rank(end) : 2;
      args.pages[page].bit_width = entries > 2 ? 32 - __clz(entries - 1) : 1;
    }
  }
}

// Two blocks a page: one for its levels, and one for its values.
KERNEL(encode_pages, PageArgs, WARP_LANES) {
  DataPage& page = args.pages[blockIdx.x / 2];
  const DataPage& next = (&page)[1];
  const u32 first_row = page.first_row, first = page.first_value;
  const u32 *defined = args.defined.words, *ids = args.ids;
  const u8* booleans = args.values.values;

  if (blockIdx.x % 2 == 0) {
    if (!args.levels) return;
    auto encoder = run_length_encoder(args.levels + page.levels_start, next.first_row - first_row, 1,
                                      [=](u32 row) -> u32 { return is_valid(defined, first_row + row); });
    encoder.put_all();
    if (lane_index() == 0) page.levels_bytes = encoder.size;
  } else if (page.bit_width > 0) {
    auto encoder =
        run_length_encoder(args.packed + page.packed_start, next.first_value - first, page.bit_width,
                           [=](u32 index) -> u32 { return ids ? ids[first + index] : booleans[first + index]; });
    // Booleans have no runs.
    if (ids) encoder.put_all();
    else encoder.put_groups(0, encoder.groups_from(0));
    if (lane_index() == 0) page.packed_bytes = encoder.size;
  }
}
