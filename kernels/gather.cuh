// Copies rows into sorted order, in the layouts that Arrow reads without a further copy.
#pragma once

#include "primitives/values.cuh"

struct GatherColumn {
  const void* values;
  void* out;
  u32 width;  // Bytes a value; 0 for a bitmap.
};

struct GatherArgs {
  GatherColumn columns[GATHER_MAX_COLUMNS];
  const u32* order;
  u32 column_count;
  u32 rows;
};

// One block a tile and column. One launch for many columns keeps wide tables off the launch rate.
KERNEL(gather_fixed, GatherArgs, MAP_THREADS) {
  const GatherColumn& column = args.columns[blockIdx.x % args.column_count];
  const u32 tile = blockIdx.x / args.column_count;
  if (column.width == 0) {
    write_bitmap_tile(tile, args.rows, static_cast<u32*>(column.out),
                      [&](u32 slot) { return bit_at(static_cast<const u32*>(column.values), args.order[slot]); });
    return;
  }
  with_unit_of(column.width, [&](auto unit) {
    for_each_in_tile(tile, args.rows, [&](u32 slot) {
      copy_value<decltype(unit)>(column.out, slot, column.values, args.order[slot], column.width);
    });
  });
}

struct NumberArgs {
  u32* order;
  u32 rows;
};

// Writes the order that leaves every row in its place.
KERNEL(number_rows, NumberArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 row) { args.order[row] = row; });
}

struct GatherStringsArgs {
  const String* strings;
  const u32* order;
  u64* offsets;  // [rows + 1] Where each slot's bytes start, counted over the whole output.
  void* out;
  u32 rows;
  u32 batch_rows;
  u32 header_width;  // 4 or 8 for Arrow's offsets, 16 for its views.
};

// Writes the bytes that each slot takes in a data buffer. A scan turns them into the offsets.
KERNEL(gather_string_lengths, GatherStringsArgs, MAP_THREADS) {
  for_each_item(args.rows + 1, [&](u32 slot) {
    const u32 length = slot < args.rows ? args.strings[args.order[slot]].length : 0;
    const bool in_view = args.header_width == sizeof(String) && length <= INLINE_BYTES;
    args.offsets[slot] = in_view ? 0 : length;
  });
}

// Each batch has one offset more than it has rows, and starts at zero.
template <typename Offset>
DEVICE void write_offset(const GatherStringsArgs& args, u32 slot, u32 batch, u64 batch_start) {
  Offset* out = static_cast<Offset*>(args.out) + batch;
  if (slot == batch * args.batch_rows) out[slot] = 0;
  out[slot + 1] = Offset(args.offsets[slot + 1] - batch_start);
}

// Writes the offsets or views of consecutive batches. Each batch has one data buffer of its own.
KERNEL(gather_string_headers, GatherStringsArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 slot) {
    const u32 batch = slot / args.batch_rows;
    const u64 batch_start = args.offsets[batch * args.batch_rows];
    if (args.header_width == 4) return write_offset<u32>(args, slot, batch, batch_start);
    if (args.header_width == 8) return write_offset<u64>(args, slot, batch, batch_start);

    String view = args.strings[args.order[slot]];
    if (view.length > INLINE_BYTES) view.rest = (args.offsets[slot] - batch_start) << 32;
    static_cast<String*>(args.out)[slot] = view;
  });
}

// Work is divided by output position, eight bytes an item, so one huge string costs no more than
// the same bytes in many.
KERNEL(gather_string_bytes, GatherStringsArgs, MAP_THREADS) {
  const u64 begin = args.offsets[0];
  const u64 end = args.offsets[args.rows];
  const auto slot_holding = [&](u64 position, u32 from) {
    return partition_point(from + 1, args.rows, [&](u32 slot) { return args.offsets[slot] <= position; }) - 1;
  };

  for_each_item((end - begin + 7) / 8, [&](u64 item) {
    const u64 first = begin + item * 8;
    const u64 stop = min(first + 8, end);
    u64 word = 0;
    u32 slot = slot_holding(first, 0);
    for (u64 position = first;;) {
      const Bytes string = Bytes::of(args.strings + args.order[slot]);
      word |= string.word_at(u32(position - args.offsets[slot])) << (8 * (position - first));
      position = args.offsets[++slot];
      if (position >= stop) break;
      if (args.offsets[slot + 1] == position) slot = slot_holding(position, slot);
    }
    static_cast<u64*>(args.out)[item] = word;
  });
}
